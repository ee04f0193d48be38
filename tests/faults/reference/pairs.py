"""A real session beside its reference model, and the check that they agree."""

import asyncio
import time
from collections import Counter

from helix_temporal import HelixError
from tests.faults.reference.session import Refused, Session
from tests.faults.reference.views import expected, row_of, shown


async def comes_to(look, wanted, patience):
    """Runs go on in the background, until they reach a gate or end."""
    deadline, pause = time.monotonic() + patience, 0.0005
    while (seen := await look()) != wanted and time.monotonic() < deadline:
        await asyncio.sleep(pause := min(pause * 1.5, 0.05))
    if seen != wanted:
        wrong = (key for key in {**wanted, **seen} if seen.get(key) != wanted.get(key))
        raise AssertionError(
            "\n".join(f"{k}\n  is     {seen.get(k)}\n  wanted {wanted.get(k)}" for k in wrong)
        )


class Pair:
    def __init__(self, helix, gates, session_id, model=None):
        self.id = session_id
        self.real = helix.session(session_id)
        self._helix, self._gates = helix, gates
        self.forget(model)

    def forget(self, model=None):
        self.model = model or Session()
        self.children = {}
        """A pair for each child that the model has had."""
        self.undos = []
        """Each rewind's checkpoint, and the model's arguments for the same."""
        self.sent = []
        """Each message, which is its own idempotency key, and the id of its run."""
        self._agreed = None

    def tree(self, path):
        """Each pair of the tree, by its path. `a/0` is the newest child of `a`."""
        found = {path: self}
        for number, child in enumerate(reversed(self.children.values())):
            found |= child.tree(f"{path}/{number}")
        return found

    async def both(self, on_model, on_real):
        """Do it to both, and give both outcomes. `None` if both refuse, which changes nothing."""
        try:
            outcome = on_model()
        except Refused as refusal:
            await self.is_refused(*refusal.args, on_real)
            return None
        return outcome, await on_real()

    async def is_refused(self, code, *attempts):
        before = await self.real.info()
        for attempt in attempts:
            try:
                await attempt()
            except HelixError as error:
                assert error.code == code, error
            else:
                raise AssertionError(f"It should have been refused with {code}: {attempt}")
        assert await self.real.info() == before

    async def agree(self, patience):
        """The whole tree is as its model says."""
        self.model.settle()
        await self._compare(patience, is_live=True)

    async def verify(self):
        if self.model.status != "missing":
            violations = await self._helix.store.verify_session(self.id)
            assert not violations, [violation.message for violation in violations]

    async def _compare(self, patience, is_live):
        model, gates = self.model, self._gates

        async def at_gates():
            arrivals = (each[1:] for each in gates.arrivals if each[0] == self.id)
            return {
                "begun": Counter((name, tuple(map(row_of, rows))) for name, rows in arrivals),
                "held": sorted(gate.name for gate in gates.held if gate.session_id == self.id),
            }

        wanted = {"begun": Counter(model.effects), "held": sorted(model.held)}
        await comes_to(at_gates, wanted, patience)
        gates.arrivals = [each for each in gates.arrivals if each[0] != self.id]
        model.effects.clear()
        for name in model.held:
            gates.find(self.id, name).model = model
        if (view := expected(model)) != self._agreed or is_live:
            await comes_to(lambda: shown(self.real, not model.is_copy), view, patience)
            self._agreed = view
        if new := [title for title in model.born if title not in self.children]:
            ids = {child.title: child.id for child in await self.real.children()}
            self.children |= {t: Pair(self._helix, gates, ids[t], model.born[t]) for t in new}
        for child in self.children.values():
            await child._compare(patience, is_live and child.model in model.children)
