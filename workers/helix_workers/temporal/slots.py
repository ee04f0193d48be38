"""Takes activities from Temporal no faster than the event loop starts them."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

UNSTARTED = 8
"""Slots that the five pollers hold, or whose activity the SDK has not yet handed to Python."""
UNSTARTED_EAGER = 64
"""The same bound for eager activities. Most of these are only waiting for Temporal's answer, and
one that is declined costs a trip through the task queue."""


@dataclass(eq=False)
class _Slot(SlotPermit):
    is_eager: bool
    is_used: bool = False


class ActivitySlots(CustomSlotSupplier):
    """The SDK's own supplier fills every slot at once, and queues the activities in the process.

    On a busy worker those would wait, and look lost to a reconciler, which would have them retried
    again and again. This way the backlog stays with Temporal, where other workers can have it.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = self._waiting = 0
        self._unstarted = Counter[bool]()
        """By whether they are eager."""
        self._lock = threading.Lock()  # All but `reserve_slot` are called on the SDK's threads.
        self._pollers: set[Future[None]] = set()
        """Each is resolved when there may be room."""

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while True:
            with self._lock:
                if slot := self._take(is_eager=False):
                    return slot
                self._pollers.add(room := Future[None]())
                self._waiting += 1
            try:
                await asyncio.wrap_future(room)
            finally:
                self._waiting -= 1

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        """For an eager activity, which skips the queue. So it gets no slot that a poller wants."""
        with self._lock:
            return None if self._waiting else self._take(is_eager=True)

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Slot)
        with self._lock:
            ctx.permit.is_used = True
            self._unstarted[ctx.permit.is_eager] -= 1
            self._wake_pollers()

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        assert isinstance(ctx.permit, _Slot)
        with self._lock:
            self._taken -= 1
            self._unstarted[ctx.permit.is_eager] -= not ctx.permit.is_used
            self._wake_pollers()

    def _take(self, *, is_eager: bool) -> _Slot | None:
        most_unstarted = UNSTARTED_EAGER if is_eager else UNSTARTED
        if self._taken >= self._limit or self._unstarted[is_eager] >= most_unstarted:
            return None
        self._taken += 1
        self._unstarted[is_eager] += 1
        return _Slot(is_eager)

    def _wake_pollers(self) -> None:
        while self._pollers:
            if (room := self._pollers.pop()).set_running_or_notify_cancel():
                room.set_result(None)
