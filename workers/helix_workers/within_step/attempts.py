"""Retries an activity within its step, so that the engine records one result for all attempts."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeAlias

from helix_activities import WorkerContext
from helix_activities.activities import run_activity
from helix_activities.runtime.activity_context import (
    ActivityContext,
    ActivityFailedError,
    RetryLaterError,
)
from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.activity_payloads import Activity, Wire
from helix_temporal.core.errors import Failure, HelixError
from helix_temporal.engine.protocol import PendingActivity, RetryReason
from helix_workers.in_process.runner import TIMER_SLOTS
from helix_workers.in_process.slots import Place, Slots
from helix_workflows.scheduler import Job
from helix_workflows.steps import BACKOFF

NOTED_FROM = 3
"""From this attempt on, `helix stuck` is told."""

NoteRetries: TypeAlias = Callable[[str, PendingActivity | None], Awaitable[None]]
"""Tells the engine of a workflow's activity that keeps failing, or that none does."""


class WorkerStoppingError(Exception):
    """The activity is left to another worker."""


class Attempts:
    """Runs one worker's activities, at most `concurrency` at once."""

    def __init__(self, worker: WorkerContext, note_retries: NoteRetries, concurrency: int) -> None:
        self.stopping = asyncio.Event()
        self._worker = worker
        self._note_retries = note_retries
        self._slots = Slots(concurrency)
        self._timer_slots = Slots(TIMER_SLOTS)

    async def run(
        self,
        workflow_id: str,
        job: Job,
        place: Place,
        first_attempt: int = 1,
        before_pause: Callable[[float, int], None] = lambda seconds, next_attempt: None,
    ) -> Wire | Failure:
        """Try until an attempt succeeds or fails for good. Raises `WorkerStoppingError`.

        `before_pause` may raise, to leave the wait for the next attempt to the engine.
        """
        pause, longest = (each.total_seconds() for each in job.backoff or BACKOFF)
        for attempt in count(first_attempt):
            outcome = await self._attempt(job, attempt, place)
            if not isinstance(outcome, RetryLaterError):
                break
            if attempt + 1 >= NOTED_FROM:
                why = _without_text(outcome.failure)
                failing = PendingActivity(job.name.value, job.name.value, attempt + 1, why)
                await self._note_retries(workflow_id, failing)
            before_pause(seconds := outcome.delay or pause, attempt + 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.stopping.wait()
            pause = min(2 * pause, longest)
        if attempt >= NOTED_FROM:
            await self._note_retries(workflow_id, None)
        return outcome

    async def _attempt(
        self, job: Job, attempt: int, place: Place
    ) -> Wire | Failure | RetryLaterError:
        context = ActivityContext(attempt, self.stopping.is_set)
        work = partial(run_activity, self._worker, job.name, job.wire, context)
        slots = self._timer_slots if job.name is Activity.EXPIRE_CALL else self._slots
        await slots.acquire(place)
        try:
            if self.stopping.is_set():
                raise WorkerStoppingError
            # A workflow that comes back to this worker finds its attempt still at work.
            task = self._worker.activities.start((job.name, json.dumps(job.wire)), work)
            await asyncio.wait([task])
        finally:
            slots.release()
        try:
            return task.result()
        except ActivityFailedError as error:
            return error.failure
        except RetryLaterError as error:
            return error
        except (Exception, asyncio.CancelledError) as error:
            if self.stopping.is_set():
                raise WorkerStoppingError from None
            log_traceback(f"The activity {job.name} failed", error)
            return RetryLaterError(HelixError(type(error).__name__).failure)


def _without_text(failure: Failure) -> str:
    """A failure's message may quote the conversation, which stays out of the engine."""
    if failure.message in set(RetryReason):
        return failure.message
    return f"{failure.code.value}. The worker's log has the message."
