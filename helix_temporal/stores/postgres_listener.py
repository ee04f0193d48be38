"""Wake-ups from Postgres: one connection that listens, and comes back when it drops."""

import asyncio
import logging

import asyncpg

from helix_temporal.stores.watchers import Watchers, woken

logger = logging.getLogger("helix.store")

CHANNEL = "helix_wake"
CONNECT_TIMEOUT = 5.0
KEEPALIVE_INTERVAL = 15.0
RETRY_INTERVAL = 0.25


class Listener:
    """Connects once something is watched. With `polls`, it has watchers look again instead.

    A transaction pooler accepts LISTEN and then delivers nothing, so there it must poll.
    """

    def __init__(self, url: str, *, polls: bool) -> None:
        self.watchers = Watchers()
        self._url = url
        self._polls = polls
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        """Stop listening."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        while True:
            await self.watchers.wanted()
            if not self._polls:
                try:
                    await self._listen()
                except Exception as error:
                    logger.debug("Listening for wake-ups failed: %r", error)
            await asyncio.sleep(RETRY_INTERVAL)
            self.watchers.wake_all()

    async def _listen(self) -> None:
        connection = await asyncpg.connect(self._url, timeout=CONNECT_TIMEOUT)
        try:
            dropped = asyncio.Event()
            connection.add_termination_listener(lambda _: dropped.set())
            await connection.add_listener(
                CHANNEL, lambda _connection, _pid, _channel, topic: self.watchers.wake(str(topic))
            )
            self.watchers.wake_all()
            while not connection.is_closed():
                await connection.execute("SELECT 1", timeout=CONNECT_TIMEOUT)
                await woken(dropped, KEEPALIVE_INTERVAL)
        finally:
            connection.terminate()
