"""Carries a running call's `ctx.emit` events to the store, from whichever thread sent them."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any

from helix_temporal import SessionStore
from helix_temporal.core.errors import HelixError
from helix_temporal.core.rules.tool_calls import emit_custom
from helix_temporal.core.serialization import to_json
from helix_temporal.core.session.events import Custom
from helix_temporal.core.session.records import Fence
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.json_values import to_data


class Emitter:
    """Writes events in the background. What is left goes in the commit of the call's result."""

    def __init__(self, store: SessionStore, fence: Fence, call_id: str, nonce: str) -> None:
        self._store = store
        self._fence = fence
        self._call_id = call_id
        self._nonce = nonce
        self._loop = asyncio.get_running_loop()
        self._unwritten: deque[Custom] = deque()
        self._written = 0
        self._writer: asyncio.Task[None] | None = None
        self._is_closed = False

    def emit(self, name: str, data: Any) -> None:
        """Queue an event. One that can't be stored raises in the tool that sent it."""
        limits = self._store.limits
        limits.check_id("An event's name", name)
        data = to_data("The event", data, limits)
        limits.check_text("The event", to_json(data))
        if not self._is_closed:
            self._unwritten.append(Custom(call_id=self._call_id, name=name, data=data))
            self._loop.call_soon_threadsafe(self._wake)

    async def close(self) -> None:
        """Ignore any further events, which a thread that outlives its call may send."""
        self._is_closed = True
        if self._writer:
            await asyncio.wait([self._writer])

    def drain_into(self, tx: Transaction) -> int:
        """Add the unwritten events to a transaction, and give their number."""
        events = list(self._unwritten.copy())
        if events:
            emit_custom(tx, self._fence, self._call_id, self._nonce, self._written, events)
        return len(events)

    def _wake(self) -> None:
        if not self._is_closed and (self._writer is None or self._writer.done()):
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        with suppress(HelixError):
            while self._unwritten and not self._is_closed:
                count = await self._store.transactor.commit(self._fence.session_id, self.drain_into)
                self._written += count
                for _ in range(count):
                    self._unwritten.popleft()
