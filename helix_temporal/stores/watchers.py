"""The tasks of this process that wait for wake-ups."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from helix_temporal.core.redaction import describe

logger = logging.getLogger("helix.store")

KEEPALIVE_INTERVAL = 15.0
"""Seconds between a listener's proofs that its silent connection is still there."""
RETRY_INTERVAL = 0.25


class Watchers:
    """Fans a backend's one source of wake-ups out to its watchers."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self.changed = asyncio.Event()
        """Set when `topics` changes, for a backend that subscribes only while it has to."""

    @property
    def topics(self) -> set[str]:
        """What is being watched."""
        return set(self._events)

    @contextmanager
    def watch(self, topic: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever `topic` is woken."""
        event = asyncio.Event()
        if topic not in self._events:
            self.changed.set()
        self._events.setdefault(topic, set()).add(event)
        try:
            yield event
        finally:
            self._events[topic].remove(event)
            if not self._events[topic]:
                del self._events[topic]
                self.changed.set()

    def wake(self, topic: str) -> None:
        """Wake the watchers of one topic."""
        for event in self._events.get(topic, ()):
            event.set()

    def wake_all(self) -> None:
        """Have everyone look again, when it isn't known what changed."""
        for topic in self._events:
            self.wake(topic)

    async def wanted(self) -> None:
        """Return once someone is watching."""
        while not self._events:
            self.changed.clear()
            await self.changed.wait()

    async def keep_listening(self, listen: Callable[[], Awaitable[None]]) -> None:
        """Run `listen` once someone watches, and again whenever it ends. Between tries, poll."""
        while True:
            await self.wanted()
            try:
                await listen()
            except Exception as error:
                logger.debug("Listening for wake-ups failed: %s", describe(error))
            await asyncio.sleep(RETRY_INTERVAL)
            self.wake_all()


async def wait_for_wake(event: asyncio.Event, patience: float) -> None:
    """Wait for a wake-up, but only so long: wake-ups can get lost."""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await event.wait()
    event.clear()
