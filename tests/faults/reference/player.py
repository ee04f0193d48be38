"""Plays operations on a session, its branch and their children: at random, or from a script."""

import asyncio
from collections import Counter
from uuid import uuid4

from helix_temporal.core.messages import Message
from tests.faults.reference.operations import Operations
from tests.faults.reference.pairs import Pair
from tests.faults.reference.scripts import Line, RandomChoices, ScriptedChoices, parse

PATIENCE = 20
VERIFY_EVERY = 10
"""The invariant checker reads everything, so it runs only after so many operations."""

OPENINGS = (
    "a execute",
    "a execute \n a call refund ask",
    "a execute \n a call delegate \n a/0 call refund",
    "a execute \n a call delegate ask \n a/0 call delegate \n a/0/0 call ask refund",
    "a execute \n a call spawn join \n a/0 call refund",
    "a execute \n a call delegate delegate \n a/0 overspend",
)
"""A random sequence begins with one of these, since chance takes long to build a tree."""

ODDS = {
    "missing": "execute",
    "asking": "say:5 call:16 fail:2 overspend overload stream:2 queue:2 steer:2 barge_in "
    "interrupt:2 cancel branch answer meddle",
    "calling": "finish:14 break_tool:2 answer:3 wait:3 queue steer:2 barge_in interrupt cancel "
    "branch meddle",
    "awaiting": "answer:3 wait queue steer:2 barge_in interrupt cancel branch:2 meddle",
    "paused": "wait:8 execute queue steer cancel:2 interrupt resume rewind:5 resume_from "
    "edit branch:2 meddle",
    "failed": "retry:8 execute:2 queue resume rewind:3 resume_from edit branch answer meddle",
    "resting": "execute:6 queue steer resume:4 rewind:3 resume_from:3 edit:3 branch:2 answer "
    "cancel interrupt wait:0.5 meddle delete",
}
"""What may be done to a session, by what it is doing. A number makes it that much likelier."""

CHILD_ODDS = {
    "asking": "say:8 call:14 fail:2 overspend:3 overload stream interrupt cancel drive:0.5",
    "calling": "finish:14 break_tool:2 answer:2 interrupt cancel drive:0.5",
    "awaiting": "answer interrupt cancel drive:0.5",
    "paused": "answer:2 cancel interrupt:0.5 drive",
    "failed": "drive:2",
    "resting": "drive:0.5 interrupt:0.2 cancel:0.2",
}

REACH_BOTH = ("wait", "branch", "straggle", "delete")


def doing(model):
    if model.status != "active":
        return model.status if model.status in ODDS else "resting"
    return {(): "awaiting", ("model",): "asking"}.get(tuple(model.held), "calling")


def timeouts_would_race(root):
    """If a step closes in the same hour as a companion goes on, its checkpoint may have either."""
    due = [m for m in root.tree if any(call.hours_left == 1 for call in m.now.waiting)]
    return len(due) > 1 and any(model.companion for model in root.tree)


class Player(Operations):
    """One sequence. It waits `patience` seconds for a session to agree with its model."""

    def __init__(self, helix, clock, gates, patience=PATIENCE):
        super().__init__(helix, clock, gates, patience)
        name = uuid4().hex[:8]
        self.roots = {side: Pair(helix, gates, f"{name}-{side}") for side in "ab"}
        self.played = []
        self.outcomes = Counter()

    async def improvise(self, random, length):
        side, other = "ab"
        await self.follow(parse(random.choice(OPENINGS)))
        while len(self.played) < length:
            if self.roots[other].model.status != "missing" and random.random() < 1 / 6:
                side, other = other, side
            odds = {
                (path, name): weight
                for path in self.roots[side].tree(side)
                for name, weight in self.turn_to(path).items()
            }
            [(path, name)] = random.choices(list(odds), list(odds.values()))
            await self.do(path, name, RandomChoices(random))
            if len(self.played) % VERIFY_EVERY == 0:
                await self.verify()

    async def follow(self, script):
        """Lines that can't be done when their turn comes are left out."""
        for path, name, choices in script:
            if name in self.turn_to(path):
                await self.do(path, name, ScriptedChoices(choices))
        await self.verify()

    async def verify(self):
        for root in self.roots.values():
            await root.verify()

    async def do(self, path, name, choices):
        self.turn_to(path)
        if name in ("branch", "delete"):  # Each deletes a session, with any damage in it.
            await self.verify()
        self.choose = choices
        self.gates.ignores_cancellation = bool(choices.word("", "stubborn"))
        try:
            async with asyncio.timeout(5 + 2 * self.patience):
                outcome = await getattr(self, name)()
                for root in self.roots.values() if name in REACH_BOTH else [self.root]:
                    await root.agree(self.patience)
        finally:
            self.played.append(Line(path, name, tuple(choices.made)))
        self.outcomes[f"{'child: ' * bool(self.depth)}{outcome}"] += 1
        if name in ("rewind", "undo", "resume_from", "branch") and outcome == name:
            moved = self.other if name == "branch" else self.root
            self.outcomes[f"{name} with children"] += bool(moved.model.children)

    def turn_to(self, path):
        """Make this the session that is acted on. Gives the odds of what may be done to it."""
        self.root, self.other = self.roots[path[0]], self.roots["b" if path[0] == "a" else "a"]
        self.pair, self.depth = self.root.tree(path[0]).get(path), path.count("/")
        if self.pair is None:
            return {}
        words = (word.partition(":") for word in self.odds().split())
        odds = {name: float(weight or 1) for name, _, weight in words}
        if any(timeouts_would_race(root.model) for root in self.roots.values()):
            odds.pop("wait", None)
        return odds

    def odds(self):
        model = self.model
        if model.status == "missing":
            return ODDS["missing"]
        if self.depth:
            return CHILD_ODDS[doing(model)] + " branch:0.3" * (not model.is_copy)
        extras = {
            "answer:12": model.pending,
            "rewind:12": model.status == "paused" and model.now.awaiting,
            "straggle:4": self.gates.stragglers,
            "undo:4": self.pair.undos and model.status != "active",
            "withdraw": model.queue,
            "repeat": self.pair.sent,
            "answer_late:8": self.timed_out(),
        }
        possible = (name for name, is_possible in extras.items() if is_possible)
        return " ".join(["delete:0.2", ODDS[doing(model)], *possible])

    async def clear_up(self):
        self.gates.ignores_cancellation = False
        for root in self.roots.values():
            await root.real.delete()
        while self.gates.stragglers:
            gate = self.gates.stragglers.pop()
            await gate.open(Message.assistant("stale") if gate.name == "model" else "stale")
