"""Wraps an activity for Temporal: heartbeats, shutdown, and errors in the form that it carries."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from helix_activities.activities import run_activity
from helix_activities.runtime.activity_context import (
    ActivityContext,
    ActivityFailedError,
    RetryLaterError,
)
from helix_activities.runtime.cancellation import cancel_after
from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal.core.activity_payloads import LOCAL_RETRY_THRESHOLD, Activity, Wire
from helix_temporal.core.errors import Failure, HelixError

HEARTBEATS_PER_TIMEOUT = 6


def temporal_activity(worker: WorkerContext, name: Activity) -> Callable[[Wire], Awaitable[Wire]]:
    """The function that a Temporal worker registers for the activity `name`."""

    @activity.defn(name=name.value)
    async def run(wire: Wire) -> Wire:
        info = activity.info()
        context = ActivityContext(info.attempt, activity.is_worker_shutdown)
        work = partial(run_activity, worker, name, wire, context)
        heartbeats = asyncio.create_task(_heartbeat(info.heartbeat_timeout))
        try:
            if info.is_local and name is not Activity.FAIL_RUN:
                return await _until_shutdown(work, worker.timing.grace)
            return await work()
        except RetryLaterError as error:
            raise _application_error(error.failure, retry=True, delay=error.delay) from None
        except ActivityFailedError as error:
            raise _application_error(error.failure, retry=False) from None
        finally:
            heartbeats.cancel()

    return run


async def _until_shutdown(work: Callable[[], Awaitable[Wire]], grace: float) -> Wire:
    """Hand a local activity to another worker once this one's grace period is over.

    Left alone, Temporal lets it outlast the grace period, and schedules the next one too.
    """

    async def grace_ends() -> None:
        await activity.wait_for_worker_shutdown()
        await asyncio.sleep(grace)

    if not activity.is_worker_shutdown():
        async with cancel_after(grace_ends):
            return await work()
    stopping = HelixError("The worker is stopping.", retryable=True).failure
    raise RetryLaterError(stopping, 1.1 * LOCAL_RETRY_THRESHOLD)


async def _heartbeat(timeout: timedelta | None) -> None:
    while timeout:
        await asyncio.sleep(timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT)
        activity.heartbeat()


def _application_error(
    failure: Failure, *, retry: bool, delay: float | None = None
) -> ApplicationError:
    return ApplicationError(
        failure.message,
        failure.model_dump(mode="json"),
        type=failure.code.value,
        non_retryable=not retry,
        next_retry_delay=None if delay is None else timedelta(seconds=delay),
        # We have logged it in one line. Temporal would add a traceback to any other category.
        category=ApplicationErrorCategory.BENIGN,
    )
