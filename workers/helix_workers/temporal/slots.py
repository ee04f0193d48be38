"""Takes activities from Temporal no faster than the event loop starts them."""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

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
EAGER_WAIT = 1.0
"""Seconds. While an eager activity has waited longer than this to start, no other is taken."""


@dataclass(eq=False)
class _Slot(SlotPermit):
    taken_at: float = field(default_factory=time.monotonic)


class ActivitySlots(CustomSlotSupplier):
    """The SDK's own supplier fills every slot at once, and queues the activities in the process.

    On a busy worker those would wait, and look lost to a reconciler, which would have them retried
    again and again. This way the backlog stays with Temporal, where other workers can have it.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = self._waiting = 0
        self._polled: set[_Slot] = set()
        self._eager: set[_Slot] = set()
        """The slots of each kind whose activity has yet to start."""
        self._lock = threading.Lock()  # All but `reserve_slot` are called on the SDK's threads.
        self._pollers: set[Future[None]] = set()
        """Each is resolved when there may be room."""

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while True:
            with self._lock:
                if slot := self._take(self._polled, UNSTARTED):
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
            too_early = time.monotonic() - EAGER_WAIT
            if self._waiting or any(slot.taken_at < too_early for slot in self._eager):
                return None
            return self._take(self._eager, UNSTARTED_EAGER)

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        with self._lock:
            self._stop_counting(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            self._taken -= 1
            self._stop_counting(ctx.permit)

    def _take(self, unstarted: set[_Slot], most: int) -> _Slot | None:
        if self._taken >= self._limit or len(unstarted) >= most:
            return None
        self._taken += 1
        unstarted.add(slot := _Slot())
        return slot

    def _stop_counting(self, slot: SlotPermit) -> None:
        """The slot's activity has started, or it has none. That may make room for a poller."""
        assert isinstance(slot, _Slot)
        self._polled.discard(slot)
        self._eager.discard(slot)
        while self._pollers:
            if (room := self._pollers.pop()).set_running_or_notify_cancel():
                room.set_result(None)
