"""A worker's renewals of its lease."""

import asyncio

from helix_temporal.stores import MemoryBackend, SessionStore
from helix_workers.health.lease import holding_lease


class Hanging(MemoryBackend):
    """A store that leaves one request unanswered, as a connection that has gone silent does."""

    is_next_lost = False
    hanging = 0

    def __init__(self):
        super().__init__()
        self.hanging_at_write = asyncio.Queue()

    async def swap_value(self, *arguments):
        if self.is_next_lost:
            self.is_next_lost, self.hanging = False, 1
            try:
                await asyncio.Event().wait()
            finally:
                self.hanging = 0
        self.hanging_at_write.put_nowait(self.hanging)
        return await super().swap_value(*arguments)


async def test_a_renewal_does_not_wait_for_one_that_hangs():
    async with SessionStore(backend := Hanging()) as store, holding_lease(store, "me@q", 2):
        await backend.hanging_at_write.get()
        backend.is_next_lost = True

        assert await backend.hanging_at_write.get() == 1
