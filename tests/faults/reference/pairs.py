"""A real session beside its reference model, and the check that they agree."""

import asyncio
import time
from collections import Counter

from helix_temporal import HelixError
from tests.faults.reference.session import Refused, Session
from tests.faults.reference.views import expected, row_of, shown

PATIENCE = 20


async def comes_to(look, wanted):
    """Runs go on in the background, until they reach a gate or end."""
    deadline, pause = time.monotonic() + PATIENCE, 0.0005
    while (seen := await look()) != wanted and time.monotonic() < deadline:
        await asyncio.sleep(pause := min(pause * 1.5, 0.05))
    if seen != wanted:
        wrong = (key for key in {**wanted, **seen} if seen.get(key) != wanted.get(key))
        raise AssertionError(
            "\n".join(f"{k}\n  is     {seen.get(k)}\n  wanted {wanted.get(k)}" for k in wrong)
        )


class Pair:
    def __init__(self, helix, gates, session_id):
        self.id = session_id
        self.real = helix.session(session_id)
        self._store, self._gates = helix.store, gates
        self.forget()

    def forget(self, model=None):
        self.model = model or Session()
        self.undos = []
        """Each rewind's checkpoint, and the model's arguments for the same."""
        self.sent = []
        """Each message, which is its own idempotency key, and the id of its run."""

    async def both(self, on_model, on_real):
        """Do it to both, and give both outcomes. `None` if both refuse, which changes nothing."""
        try:
            outcome = on_model()
        except Refused as refusal:
            await self.is_refused(on_real, *refusal.args)
            return None
        return outcome, await on_real()

    async def is_refused(self, on_real, code):
        before = await self.real.info()
        try:
            await on_real()
        except HelixError as error:
            assert error.code == code, error
        else:
            raise AssertionError(f"It should have been refused with {code}.")
        assert await self.real.info() == before

    async def agree(self):
        model, gates = self.model, self._gates

        async def at_gates():
            arrivals = (each[1:] for each in gates.arrivals if each[0] == self.id)
            return {
                "begun": Counter((name, tuple(map(row_of, rows))) for name, rows in arrivals),
                "held": sorted(gate.name for gate in gates.held if gate.session_id == self.id),
            }

        await comes_to(at_gates, {"begun": Counter(model.effects), "held": sorted(model.held)})
        gates.arrivals = [each for each in gates.arrivals if each[0] != self.id]
        model.effects.clear()
        await comes_to(lambda: shown(self.real), expected(model))
        if model.status != "missing":
            assert await self._store.verify_session(self.id) == []
