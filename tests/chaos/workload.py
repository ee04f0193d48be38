"""Users who hold conversations, and send a request again when it fails retryably."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count

from helix_temporal import HelixError
from tests.chaos.provider import PLANS, SLOW_PLANS

TURNS_A_SESSION = 8
IF_BUSY = ("queue", "queue", "steer", "interrupt")
NEEDS_A_PERSON = ("refund", "escalate")


@dataclass
class Turn:
    """A message that `execute` has acknowledged."""

    session_id: str
    text: str
    sent_at: float = 0
    ended_at: float | None = None

    @property
    def is_slow(self):
        return "@" in self.text


class Workload:
    def __init__(self, helix, form, seed):
        self.turns = []
        self.approved = set()
        """The ids of the calls that a user has approved, or has tried to."""
        self.client_retries = Counter()
        self.surprises = []
        """What the client said or raised that it should not have."""
        self.is_closing = False
        self._helix, self._form, self._seed = helix, form, seed

    @property
    def in_flight(self):
        return [turn for turn in self.turns if turn.ended_at is None]

    async def ask(self, agent, session_id, plan):
        """One turn, outside any user's conversation."""
        text, dice = f"{session_id}t_{len(self.turns)} {plan}", random.Random(self._seed)
        await self._see_through(*await self._send(agent, session_id, text, "error", dice))

    async def fetch_notices(self):
        """Send a last message where a late result waits for the model's next request."""

        async def fetch(session_id):
            if await self.insist(self._helix.store.list_undelivered_late_answers, session_id):
                info = await self.insist(self._helix.session(session_id).info)
                await self.ask(info.agent, session_id, "chat")

        await asyncio.gather(*map(fetch, {turn.session_id for turn in self.turns}))

    async def user(self, number):
        dice = random.Random(f"{self._seed} user {number}")
        agent = "kiosk" if number % 4 == 3 else "shop"
        plans = partial(self._slow_plan if number >= self._form.users else self._plan, dice)
        for n in count():
            try:
                await self._converse(agent, f"u{number}s{n}", plans, dice)
            except Exception as error:
                self.surprises.append(f"session u{number}s{n}: the client raised {error!r}")
                await asyncio.sleep(1)
            if self.is_closing:
                return

    def _plan(self, dice):
        return dice.choice(list(PLANS))

    def _slow_plan(self, dice):
        share = dice.choice((1 / 6, 1 / 3, 2 / 3, 1))
        return f"{dice.choice(list(SLOW_PLANS))}@{share * self._form.longest_tool:g}"

    async def _converse(self, agent, session_id, plans, dice):
        tags = (f"{session_id}t{n}" for n in count())
        for _ in range(TURNS_A_SESSION):
            if self.is_closing:
                return
            plan = plans()
            sent = [await self._send(agent, session_id, f"{next(tags)} {plan}", "error", dice)]
            # A message to a session that waits for a person would overtake the question.
            if plan not in NEEDS_A_PERSON and dice.random() < 0.4:
                await asyncio.sleep(dice.uniform(0, 1))
                text = f"{next(tags)} {plans()}"
                sent.append(await self._send(agent, session_id, text, dice.choice(IF_BUSY), dice))
            for turn, run in sent:
                await self._see_through(turn, run)
            await asyncio.sleep(dice.uniform(0, 2 * self._form.think_time))

    async def _send(self, agent, session_id, text, if_busy, dice):
        def execute():
            return self._helix.execute(
                agent, text, session_id=session_id, idempotency_key=text, if_busy=if_busy
            )

        turn = Turn(session_id, text, time.monotonic())
        run = await self.insist(execute)
        self.turns.append(turn)
        if dice.random() < 0.1 and (await self.insist(execute)).id != run.id:
            self.surprises.append(f"{text!r} got a second run when it was sent again")
        return turn, run

    async def _see_through(self, turn, run):
        session = self._helix.session(run.session_id)
        while pending := (await self.insist(run.result)).pending:
            for call in pending:
                approves = random.Random(f"{self._seed} {call.call_id}").random() < 0.8
                if approves:
                    self.approved.add(call.call_id)
                await self.insist(session.approve if approves else session.deny, call.call_id)
            run = await self.insist(session.run)
        turn.ended_at = time.monotonic()

    async def insist(self, request, *arguments):
        while True:
            try:
                return await request(*arguments)
            except HelixError as error:
                if not error.retryable:
                    raise
                self.client_retries[error.code.value] += 1
                await asyncio.sleep(0.25)
