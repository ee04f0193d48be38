"""Cuts a model request or a tool short when its run is no longer live, or is out of time."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal.core.errors import HelixError, SessionNotFoundError
from helix_temporal.core.rules.usage_limits import enforce_time, seconds_left
from helix_temporal.core.session.records import Fence
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import keys
from helix_temporal.stores.queries.changes import Seen, Watch
from helix_temporal.stores.watchers import wait_for_wake

SHORTEST_WAIT = 0.05


@asynccontextmanager
async def cancel_after(trigger: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Cancel the block once `trigger` returns, and carry on after it."""

    async def expire() -> None:
        await trigger()
        limit.reschedule(0)

    # The task is made once the block first waits, which many a tool never does.
    waiters: list[asyncio.Task[None]] = []
    start = asyncio.get_running_loop().call_soon(
        lambda: waiters.append(asyncio.create_task(expire()))
    )
    try:
        async with asyncio.timeout(None) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        start.cancel()
        for waiter in waiters:
            waiter.cancel()


class StopWatcher:
    """Notices when a run is stopped. Enter it before the commit that starts the work.

    If that commit is already made, pass the watcher that was open for it as `earlier`.
    """

    def __init__(
        self, worker: WorkerContext, fence: Fence, earlier: "StopWatcher | None" = None
    ) -> None:
        self._earlier = earlier
        self._worker = worker
        self._fence = fence
        self._listening = worker.changes.watch(keys.status_topic(fence.session_id))

    def __enter__(self) -> "StopWatcher":
        self._watch: Watch = self._listening.__enter__()
        if self._earlier and self._earlier.is_woken:
            self._watch.wake_up.set()
        return self

    def __exit__(self, *error: object) -> None:
        self._listening.__exit__(None, None, None)

    @property
    def is_woken(self) -> bool:
        """Whether the run may have changed since it was last looked at."""
        return self._watch.wake_up.is_set()

    def until_stopped(self, seconds: float = math.inf) -> AbstractAsyncContextManager[None]:
        """Cancel the block if the run ends, and carry on after it. The run has `seconds` left."""
        return cancel_after(partial(self._poll, seconds))

    async def _poll(self, seconds: float) -> None:
        watch, interval = self._watch, self._worker.changes.interval
        left: float | None = seconds
        try:
            while left is not None:
                # Once the run has been read, the monitor says when to read it again.
                patience = left if watch.seen else min(left, interval)
                await wait_for_wake(watch.wake_up, max(patience, SHORTEST_WAIT))
                watch.seen = None
                with suppress(HelixError):
                    left = await self._check()
        finally:
            watch.seen = None

    async def _check(self) -> float | None:
        """The seconds that the run has left, or `None` if it has ended."""
        worker, fence = self._worker, self._fence

        def check(tx: Transaction) -> tuple[float | None, Transaction]:
            return seconds_left(tx, fence, worker.policy), tx

        with suppress(SessionNotFoundError):
            left, tx = await worker.store.transactor.read(fence.session_id, check)
            if left is None:
                return None
            if left > 0:
                self._watch.seen = Seen.in_transaction(tx, good_for=left)
                return left
            enforce = partial(enforce_time, fence=fence, policy=worker.policy)
            return await worker.dispatcher.commit(fence.session_id, enforce)
        return None
