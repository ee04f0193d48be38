"""Keeps a request that was begun early, until its step's activity comes for it."""

import asyncio
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from helix_activities.runtime.background import BackgroundTasks, clean_up
from helix_temporal.core.errors import HelixError
from helix_temporal.core.rules.early_request import withdraw_attempt
from helix_temporal.core.rules.model_request import Attempt
from helix_temporal.core.session.records import Fence
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.stores import keys
from helix_temporal.stores.queries.changes import ChangeMonitor

FRESH_FOR = 2.0
"""Seconds. Then it is withdrawn: to a reconciler, it would make a lost activity look at work."""
PAUSE = 10.0
"""Seconds after that in which none is begun: steps wait for slots, or go to other workers."""
CLOSE_PATIENCE = 2.0
"""Seconds that a stopping worker waits for the store. What it can't withdraw counts as a crash."""


class EarlyAttempt:
    """A committed request that is yet to be made. It watches its run, so that no stop is missed."""

    def __init__(self, attempt: Attempt, changes: ChangeMonitor, is_stale: bool) -> None:
        self.number = attempt.number
        self._attempt = attempt
        self.is_stale = is_stale
        self._begun_at = time.monotonic()
        self.held = ExitStack()
        self._watch = self.held.enter_context(changes.watch(keys.status_topic(attempt.session.id)))

    def if_fresh(self, step: int) -> Attempt | None:
        """The attempt, if it is for this step and its run has had no news since."""
        attempt, age = self._attempt, time.monotonic() - self._begun_at
        if self.is_stale or self._watch.wake_up.is_set() or age > FRESH_FOR:
            return None
        if not attempt.session.run or attempt.session.run.steps != step:
            return None
        return replace(attempt, seconds_left=attempt.seconds_left - age)


class EarlyAttempts:
    """A worker's early attempts, at most one for each run."""

    def __init__(
        self, dispatcher: Dispatcher, changes: ChangeMonitor, background: BackgroundTasks
    ) -> None:
        self._dispatcher = dispatcher
        self._changes = changes
        self._background = background
        self._kept: dict[Fence, EarlyAttempt] = {}
        self._paused_until = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether one has lately been withdrawn, which costs a commit instead of saving one."""
        return time.monotonic() < self._paused_until

    def keep(self, attempt: Attempt, *, is_stale: bool) -> None:
        """Keep `attempt`. `is_stale` says that its run may have changed already."""
        self.take(fence := attempt.session.fence)
        early = self._kept[fence] = EarlyAttempt(attempt, self._changes, is_stale)
        withdraw = partial(self._withdraw, fence, early)
        timer = asyncio.get_running_loop().call_later(
            FRESH_FOR, self._background.start, early, withdraw
        )
        early.held.callback(timer.cancel)

    def number_for(self, fence: Fence) -> int | None:
        """The number of the attempt that is kept for a run."""
        return early.number if (early := self._kept.get(fence)) else None

    def take(self, fence: Fence) -> EarlyAttempt | None:
        """Hand a run's attempt over. It stops watching, so the caller must be watching already."""
        if early := self._kept.pop(fence, None):
            early.held.close()
        return early

    async def close(self) -> None:
        """Withdraw them all, as the worker stops."""

        async def withdraw_all() -> None:
            await asyncio.gather(*(self._withdraw(*kept) for kept in self._kept.items()))

        if self._kept:
            await clean_up(withdraw_all(), CLOSE_PATIENCE)
        for fence in list(self._kept):
            self.take(fence)

    async def _withdraw(self, fence: Fence, early: EarlyAttempt) -> None:
        """It is kept until that has landed, so that its step doesn't take it for a lost one."""
        if self._kept.get(fence) is not early:  # Its step came just in time.
            return
        early.is_stale, self._paused_until = True, time.monotonic() + PAUSE
        rule = partial(withdraw_attempt, fence=fence, attempt=early.number)
        with suppress(HelixError):
            await self._dispatcher.commit(fence.session_id, rule, patience=math.inf)
        if self._kept.get(fence) is early:
            self.take(fence)
