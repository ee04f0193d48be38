"""Wake-ups from Postgres: one connection that listens, and comes back when it drops."""

import asyncio

import asyncpg

from helix_temporal.stores.watchers import KEEPALIVE_INTERVAL, Watchers, wait_for_wake

CHANNEL = "helix_wake"
CONNECT_TIMEOUT = 5.0


class Listener:
    """Connects once something is watched. With `polls`, it has watchers look again instead.

    A transaction pooler accepts LISTEN and then delivers nothing, so there it must poll.
    """

    def __init__(self, url: str, *, polls: bool, own: str) -> None:
        self.watchers = Watchers()
        self._url = url
        self._polls = polls
        self._own = own
        self._task = asyncio.create_task(self.watchers.keep_listening(self._listen))

    async def close(self) -> None:
        """Stop listening."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _listen(self) -> None:
        if self._polls:
            return
        connection = await asyncpg.connect(self._url, timeout=CONNECT_TIMEOUT)
        try:
            dropped = asyncio.Event()
            connection.add_termination_listener(lambda _: dropped.set())
            await connection.add_listener(CHANNEL, self._hear)
            self.watchers.wake_all()
            while not connection.is_closed():
                await connection.execute("SELECT 1", timeout=CONNECT_TIMEOUT)
                await wait_for_wake(dropped, KEEPALIVE_INTERVAL)
        finally:
            connection.terminate()

    def _hear(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        topic, _, sender = str(payload).partition("\t")
        if sender != self._own:
            self.watchers.wake(topic)
