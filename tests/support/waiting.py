"""Waits on conditions, so that no test sleeps."""

import asyncio
from contextlib import aclosing

from helix_temporal.maybe_await import maybe_await


async def eventually(condition, timeout=60):
    """The first true value that `condition` gives."""
    async with asyncio.timeout(timeout):
        while not (value := await maybe_await(condition())):
            await asyncio.sleep(0.02)
    return value


async def first_event(source, kind, **fields):
    """The first event of a run or a session that has this type and these fields."""
    async with aclosing(source.events()) as events:
        async for event in events:
            if event.type == kind and all(getattr(event, k) == v for k, v in fields.items()):
                return event
    raise AssertionError(f"{source} ended without a {kind} event with {fields}.")


class Gate:
    """A point in a tool or a scripted model where the run stands still until the test opens it."""

    def __init__(self):
        self.arrivals = 0
        self.cancellations = 0
        self._open = asyncio.Event()

    async def pass_through(self):
        self.arrivals += 1
        try:
            await self._open.wait()
        except asyncio.CancelledError:
            self.cancellations += 1
            raise

    def then(self, line):
        """A script's step that gives `line` once the gate is open."""

        async def step(request):
            await self.pass_through()
            return line

        return step

    async def reached(self, times=1):
        await eventually(lambda: self.arrivals >= times)

    def open(self):
        self._open.set()

    def close(self):
        self._open.clear()
