"""The middleware that bounds the memory of all request bodies, and how slowly they may come."""

import asyncio
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError
from helix_workers.server.responses import BodyRefusedError

SMALL_BODY = 65_536
"""A body up to this size never waits, so that a stop or an approval always gets through."""
LONGEST_WAIT = 30.0
"""Seconds that a request may spend waiting for room."""
SLOWEST_RATE = 16_384
"""Bytes a second. A sender may fall `LONGEST_LAG` seconds behind that."""
LONGEST_LAG = 20.0
VALUE_SIZE = 16
"""The least that a JSON value counts for, since short ones grow the most when they are parsed."""


class _Budget:
    """Bytes that requests share. A body counts as it arrives, so a slow one holds little.

    Half-read bodies could fill it and wait for each other, so one at a time may go past it.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: dict[object, int] = {}
        self._exempt: object | None = None
        self._released = asyncio.Event()

    async def take(self, holder: object, size: int) -> None:
        while self._exempt is not holder:
            if size <= self._free:
                self._free -= size
                self._held[holder] = self._held.get(holder, 0) + size
                return
            if self._exempt is None:
                self._exempt = holder
            else:
                await self._released.wait()

    def release(self, holder: object) -> None:
        if holder in self._held or self._exempt is holder:
            self._free += self._held.pop(holder, 0)
            self._exempt = None if self._exempt is holder else self._exempt
            self._released.set()
            self._released = asyncio.Event()


class _Upload:
    """One request's body. It counts against the budget until the response begins."""

    def __init__(self, budget: _Budget, receive: Receive, send: Send) -> None:
        self._budget, self._receive, self._send = budget, receive, send
        self._size = 0
        self._is_arriving = True
        self._lag = self._waited = 0.0

    async def receive(self) -> Message:
        if not self._is_arriving:
            return await self._receive()
        message = await self._next_chunk()
        size = len(chunk := message.get("body", b""))
        self._is_arriving = self._is_arriving and message.get("more_body", False)
        self._size += size
        self._lag = max(self._lag - size / SLOWEST_RATE, 0)
        if self._size > SMALL_BODY:
            await self._make_room(max(size, VALUE_SIZE * sum(map(chunk.count, b",:[{"))))
        return message

    async def send(self, message: Message) -> None:
        self.close()
        await self._send(message)

    def close(self) -> None:
        self._is_arriving = False
        self._budget.release(self)

    async def _next_chunk(self) -> Message:
        began = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_LAG - self._lag):
                message = await self._receive()
            self._lag += time.monotonic() - began
            return message
        said = f"The request's body came too slowly. The least is {SLOWEST_RATE:,} bytes a second."
        raise BodyRefusedError(408, LimitExceededError(said, retryable=True), Connection="close")

    async def _make_room(self, size: int) -> None:
        began = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT - self._waited):
                await self._budget.take(self, size)
            self._waited += time.monotonic() - began
            return
        said = "The server has no room for another large request just now. Send it again."
        busy = HelixError(said, ErrorCode.FRAMEWORK_SERVER_BUSY, retryable=True)
        raise BodyRefusedError(503, busy, **{"Retry-After": "5"})


class BodyBudget:
    """Holds the bodies in memory to `size` bytes, and one more body."""

    def __init__(self, app: ASGIApp, *, size: int) -> None:
        self._app = app
        self._budget = _Budget(size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        upload = _Upload(self._budget, receive, send)
        try:
            await self._app(scope, upload.receive, upload.send)
        finally:
            upload.close()
