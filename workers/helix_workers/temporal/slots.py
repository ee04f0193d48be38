"""Takes activities from Temporal no faster than the event loop starts them."""

import asyncio
import threading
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
RECHECK_INTERVAL = 0.02


@dataclass(eq=False)
class _Slot(SlotPermit):
    is_used: bool = False


class ActivitySlots(CustomSlotSupplier):
    """The SDK's own supplier fills every slot at once, and queues the activities in the process.

    On a busy worker those would wait, and look lost to a reconciler, which would have them retried
    again and again. This way the backlog stays with Temporal, where other workers can have it.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = self._unstarted = 0
        self._lock = threading.Lock()  # All but `reserve_slot` are called on the SDK's threads.

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (slot := self.try_reserve_slot(ctx)):
            await asyncio.sleep(RECHECK_INTERVAL)
        return slot

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            if self._taken >= self._limit or self._unstarted >= UNSTARTED:
                return None
            self._taken += 1
            self._unstarted += 1
        return _Slot()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Slot)
        with self._lock:
            ctx.permit.is_used = True
            self._unstarted -= 1

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        assert isinstance(ctx.permit, _Slot)
        with self._lock:
            self._taken -= 1
            self._unstarted -= not ctx.permit.is_used
