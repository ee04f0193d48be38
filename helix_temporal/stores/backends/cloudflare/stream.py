"""The stream of both Cloudflare stores: wake-ups go over one WebSocket, and deltas in requests."""

import asyncio
import json
import logging
from base64 import b64decode, b64encode
from contextlib import AbstractContextManager
from typing import Any

from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.cloudflare.websocket import ClientConnection, open_socket
from helix_temporal.core.redaction import describe
from helix_temporal.stores.backend import DELTA_RETENTION
from helix_temporal.stores.watchers import KEEPALIVE_INTERVAL, RETRY_INTERVAL, WakeSender, Watchers

logger = logging.getLogger("helix.store")

LONGEST_RETRY_INTERVAL = 2.0


class CloudflareStream:
    """A `Stream` on the Worker's Durable Objects. It sends wake-ups in the background."""

    def __init__(self, url: str) -> None:
        self._client = WorkerClient(url)
        self._watchers = Watchers()
        self._wake_sender = WakeSender(self._publish)
        self._socket: ClientConnection | None = None
        self._connected = asyncio.Event()
        self._listener: asyncio.Task[None] | None = None

    async def open(self) -> None:
        self._listener = asyncio.create_task(self._stay_connected())

    async def close(self) -> None:
        await self._wake_sender.close()
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        await self._client.close()

    async def wake(self, topic: str) -> None:
        self._watchers.wake(topic)
        self._wake_sender.send(topic)

    def watch(self, topic: str) -> AbstractContextManager[asyncio.Event]:
        return self._watchers.watch(topic)

    def watch_exactly(self, topic: str) -> AbstractContextManager[asyncio.Event]:
        """`watch`, for the wake-ups that arrive. With no socket, only this process's own do."""
        return self._watchers.watch(topic, exactly=True)

    async def append_deltas(self, key: str, attempt: int, start: int, items: list[bytes]) -> None:
        texts = [b64encode(item).decode() for item in items]
        await self._deltas(
            "append", key=key, attempt=attempt, start=start, items=texts, seconds=DELTA_RETENTION
        )

    async def read_deltas(self, key: str, attempt: int, start: int) -> list[bytes]:
        items: list[bytes] = []
        while True:
            page = await self._deltas("read", key=key, attempt=attempt, start=start + len(items))
            items += map(b64decode, page["items"])
            if not page["more"]:
                return items

    async def drop_deltas(self, key: str) -> None:
        await self._deltas("drop", key=key)

    async def _deltas(self, operation: str, **args: object) -> Any:
        return await self._client.call(f"stream/{operation}", args)

    async def _publish(self, topics: set[str]) -> None:
        while self._socket is None:
            await self._connected.wait()
        await self._socket.send(json.dumps(list(topics)))

    async def _stay_connected(self) -> None:
        """While there is no socket, wake the watchers at each attempt to get one."""
        delay = RETRY_INTERVAL
        while True:
            try:
                async with open_socket(
                    self._client.address, "stream/wakes", keepalive=KEEPALIVE_INTERVAL
                ) as socket:
                    delay = RETRY_INTERVAL
                    await self._receive(socket)
            except Exception as error:
                logger.debug("Listening for wake-ups failed: %s", describe(error))
            await asyncio.sleep(delay)
            delay = min(delay * 2, LONGEST_RETRY_INTERVAL)
            self._watchers.wake_all()

    async def _receive(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._connected.set()
        self._watchers.wake_all()  # For what was sent before now.
        try:
            async for message in socket:
                for topic in json.loads(message):
                    self._watchers.wake(topic)
        finally:
            self._socket = None
            self._connected.clear()
