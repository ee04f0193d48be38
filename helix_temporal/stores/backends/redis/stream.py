"""Wake-ups and token deltas through Redis, beside any store."""

import asyncio
import logging
from contextlib import AbstractContextManager

from redis.asyncio.connection import AbstractConnection

from helix_temporal.core.redaction import describe
from helix_temporal.stores.backend import DELTA_RETENTION
from helix_temporal.stores.backends.redis.connection import CONNECT_TIMEOUT, RedisConnection
from helix_temporal.stores.watchers import KEEPALIVE_INTERVAL, Watchers, wait_for_wake

logger = logging.getLogger("helix.store")

LAST_WAKE_TIMEOUT = 1.0

_APPEND = """
local deltas, attempts = KEYS[1], KEYS[2]
local retention, attempt, start = ARGV[1], ARGV[2], tonumber(ARGV[3])
for n = 4, #ARGV do
    redis.call('HSETNX', deltas, start + n - 4, ARGV[n])
end
redis.call('SADD', attempts, attempt)
redis.call('EXPIRE', deltas, retention)
redis.call('EXPIRE', attempts, retention)
"""
_READ = """
local found = {}
while true do
    local delta = redis.call('HGET', KEYS[1], ARGV[1] + #found)
    if not delta then return found end
    found[#found + 1] = delta
end
"""


class RedisStream:
    """Opens even while Redis is away, and no commit ever waits for its wake-ups."""

    def __init__(self, url: str, *, timeout: float = CONNECT_TIMEOUT) -> None:
        self._connection = RedisConnection(url, timeout=timeout)
        self._channels = f"{self._connection.prefix}:wake:"
        self._watchers = Watchers()
        self._unsent: set[str] = set()
        self._sender: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await self._connection.call("PING")
        except Exception as error:
            logger.warning(
                "The stream is unavailable, so text won't be live until it is back. "
                "Check HELIX_STREAM. %s",
                describe(error),
            )
        self._listen()

    async def close(self) -> None:
        tasks = [self._listener]
        if self._sender:
            await asyncio.wait([self._sender], timeout=LAST_WAKE_TIMEOUT)
            tasks.append(self._sender)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self._connection.close()

    async def wake(self, topic: str) -> None:
        self._watchers.wake(topic)
        self._unsent.add(topic)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    def watch(self, topic: str) -> AbstractContextManager[asyncio.Event]:
        return self._watchers.watch(topic)

    async def append_deltas(self, key: str, attempt: int, start: int, items: list[bytes]) -> None:
        keys = [self._deltas(key, attempt), self._deltas(key, "attempts")]
        await self._connection.run(_APPEND, keys, DELTA_RETENTION, attempt, start, *items)

    async def read_deltas(self, key: str, attempt: int, start: int) -> list[bytes]:
        return list(await self._connection.run(_READ, [self._deltas(key, attempt)], start))

    async def drop_deltas(self, key: str) -> None:
        index = self._deltas(key, "attempts")
        attempts = await self._connection.call("SMEMBERS", index)
        await self._connection.call("UNLINK", index, *(self._deltas(key, int(n)) for n in attempts))

    def _deltas(self, key: str, part: int | str) -> str:
        return f"{self._connection.prefix}:deltas:{{{key}}}:{part}"

    async def _send(self) -> None:
        while topics := self._unsent:
            self._unsent = set()
            sent = (
                self._connection.call("PUBLISH", self._channels + topic, "") for topic in topics
            )
            for outcome in await asyncio.gather(*sent, return_exceptions=True):
                if isinstance(outcome, Exception):
                    logger.debug("A wake-up was lost: %s", describe(outcome))

    def _listen(self) -> None:
        self._listener = asyncio.create_task(self._watchers.keep_listening(self._subscription))

    async def _subscription(self) -> None:
        async with self._connection.subscriber() as connection, asyncio.TaskGroup() as both:
            both.create_task(self._subscribe(connection))
            both.create_task(self._receive(connection))

    async def _subscribe(self, connection: AbstractConnection) -> None:
        """Follow what is watched, so that a process hears only of its own sessions."""
        subscribed: set[str] = set()
        while True:
            wanted = {self._channels + topic for topic in self._watchers.topics}
            if new := wanted - subscribed:
                await connection.send_command("SUBSCRIBE", *new)
            if old := subscribed - wanted:
                await connection.send_command("UNSUBSCRIBE", *old)
            if not new and not old:
                await connection.send_command("PING")
            subscribed = wanted
            await wait_for_wake(self._watchers.changed, KEEPALIVE_INTERVAL)

    async def _receive(self, connection: AbstractConnection) -> None:
        while True:
            async with asyncio.timeout(KEEPALIVE_INTERVAL + CONNECT_TIMEOUT):
                message = await connection.read_response()
            match message:
                # What was published before a subscription took effect has been missed.
                case [b"message" | b"subscribe", bytes(channel), _]:
                    self._watchers.wake(channel.decode().removeprefix(self._channels))
