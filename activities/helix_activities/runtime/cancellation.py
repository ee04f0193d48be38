"""Cuts a model request or a tool short when its run is no longer live, or is out of time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal.core.errors import HelixError, SessionNotFoundError
from helix_temporal.core.session.records import Fence
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import keys
from helix_temporal.stores.watchers import wait_for_wake

LOOKS_PER_HEARTBEAT_TIMEOUT = 3
SHORTEST_WAIT = 0.05


class StopWatcher:
    """Listens from before the commit that starts the work, so that no stop falls in between.

    If that commit has been made, `earlier` is the watch that was open for it, and still is.
    """

    def __init__(
        self, worker: WorkerContext, fence: Fence, earlier: "StopWatcher | None" = None
    ) -> None:
        self._earlier = earlier
        self._worker = worker
        self._fence = fence
        self._listening = worker.store.transactor.stream.watch(keys.status_topic(fence.session_id))

    def __enter__(self) -> "StopWatcher":
        self._wake_up: asyncio.Event = self._listening.__enter__()
        if self._earlier and self._earlier._wake_up.is_set():
            self._wake_up.set()
        return self

    def __exit__(self, *error: object) -> None:
        self._listening.__exit__(None, None, None)

    @asynccontextmanager
    async def until_stopped(self, seconds_left: float) -> AsyncIterator[None]:
        """Cancel the block if the run ends, and carry on after it."""
        try:
            async with asyncio.timeout(None) as limit:
                looker = asyncio.create_task(self._look(limit, seconds_left))
                try:
                    yield
                finally:
                    looker.cancel()
        except TimeoutError:
            if not limit.expired():
                raise

    async def _look(self, limit: asyncio.Timeout, seconds_left: float) -> None:
        # Wake-ups can get lost, and Temporal's own cancellation would come seconds too late.
        patience = self._worker.timing.heartbeat_timeout / LOOKS_PER_HEARTBEAT_TIMEOUT
        while True:
            await wait_for_wake(self._wake_up, min(patience, max(seconds_left, SHORTEST_WAIT)))
            with suppress(HelixError):
                try:
                    left = await self._worker.dispatcher.commit(self._fence.session_id, self._check)
                except SessionNotFoundError:
                    left = None
                if left is None:
                    limit.reschedule(0)
                    return
                seconds_left = left

    def _check(self, tx: Transaction) -> float | None:
        """The seconds that the run has left, if it goes on."""
        if not tx.session.is_live(self._fence):
            return None
        checker = self._worker.limit_checker(tx)
        return checker.seconds_left if checker.enforce_time() else None
