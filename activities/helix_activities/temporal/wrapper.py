"""Wraps an activity for Temporal: heartbeats, shutdown, and errors in the form that it carries."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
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
from helix_temporal.core.activity_payloads import LOCAL_RETRY_THRESHOLD, Activity, Wire, unpack
from helix_temporal.core.errors import Failure, HelixError
from helix_temporal.core.rules.recovery import end_deferral

HEARTBEATS_PER_TIMEOUT = 3
BATCHES_PER_INTERVAL = 10


def temporal_activity(worker: WorkerContext, name: Activity) -> Callable[[Wire], Awaitable[Wire]]:
    """The function that a Temporal worker registers for the activity `name`."""

    @activity.defn(name=name.value)
    async def run(wire: Wire) -> Wire:
        info = activity.info()
        context = ActivityContext(
            info.attempt,
            activity.is_worker_shutdown,
            bool(info.heartbeat_details),
            partial(activity.heartbeat, True),
            is_surely_first=info.attempt == 1 and not info.is_local,
        )
        work = partial(run_activity, worker, name, wire, context)
        if info.is_local and name is not Activity.FAIL_RUN:
            work = partial(_until_shutdown, work, worker.timing.grace)
        heartbeats = asyncio.create_task(_heartbeat(info.heartbeat_timeout))
        task = worker.activities.start((name, json.dumps(wire)), work)
        try:
            return await _attend(task)
        except RetryLaterError as error:
            raise _application_error(error.failure, retry=True, delay=error.delay) from None
        except ActivityFailedError as error:
            raise _application_error(error.failure, retry=False) from None
        finally:
            heartbeats.cancel()
            if not task.done() and (fence := unpack(wire).get("fence")):
                worker.background.start(task, partial(_have_checked, worker, fence["session_id"]))

    return run


async def _have_checked(worker: WorkerContext, session_id: str) -> None:
    """Temporal has dropped an attempt, so its workflow may have ended. A reconciler will see."""
    with suppress(HelixError):
        await worker.store.transactor.commit(session_id, partial(end_deferral, gone={worker.id}))


async def _attend(task: asyncio.Task[Wire]) -> Wire:
    """Wait for an activity's work, and cancel it only if the worker is stopping.

    Temporal also cancels an attempt that it has lost touch with, after an outage of its own for
    instance. The work then goes on, and the next attempt finds its outcome.
    """
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        if (why := activity.cancellation_details()) and why.worker_shutdown:
            task.cancel()
        elif why and not why.cancel_requested:  # The SDK would log a traceback for each.
            lost = HelixError("Temporal has given up on this attempt.", retryable=True)
            raise RetryLaterError(lost.failure) from None
        raise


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
        interval = timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT
        # It goes early to join a batch, so that an idle worker seldom wakes.
        early = (time.monotonic() + interval) % (interval / BATCHES_PER_INTERVAL)
        await asyncio.sleep(interval - early)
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
