"""The edge of every activity: payloads in and out, heartbeats, and errors that carry our codes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Protocol, Self, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from helix_activities.runtime.user_code import log_traceback
from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal.core.activity_payloads import LOCAL_RETRY_THRESHOLD, Payload, Wire
from helix_temporal.core.errors import (
    ErrorCode,
    Failure,
    HelixError,
    ProviderError,
    RunSupersededError,
    SessionNotFoundError,
)
from helix_temporal.core.redaction import describe
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.session.records import Fence, RecordKind, RunRecord
from helix_temporal.core.transaction.snapshot import SessionSnapshot

logger = logging.getLogger("helix.worker")

HEARTBEATS_PER_TIMEOUT = 6

working_on: ContextVar[Fence | None] = ContextVar("working_on", default=None)
"""The run that this task is busy with, for its log lines."""


class _Fenced(Protocol):
    @property
    def fence(self) -> Fence: ...

    @classmethod
    def from_wire(cls, wire: Wire) -> Self: ...


F = TypeVar("F", bound=_Fenced)


class RetryLaterError(Exception):
    """Has Temporal run the activity again, after `delay` seconds if one is given."""

    def __init__(self, failure: Failure, delay: float | None = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.delay = delay


class RunFailedError(Exception):
    """Fails the activity with what its run has failed with."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


async def serve(
    worker: WorkerContext,
    kind: type[F],
    wire: Wire,
    work: Callable[[WorkerContext, F], Awaitable[Payload]],
) -> Wire:
    """Run `work`. An error that another attempt wouldn't mend is recorded as the run's failure."""
    try:
        request = kind.from_wire(wire)
    except HelixError as error:
        raise application_error(error.failure) from None
    working_on.set(request.fence)
    heartbeats = asyncio.create_task(_heartbeat())
    try:
        outcome = await _attempt(
            _until_shutdown(partial(work, worker, request), worker.timing.grace)
        )
        if isinstance(outcome, Payload):
            return outcome.to_wire()
        if outcome.code is not ErrorCode.STATE_RUN_SUPERSEDED:
            logger.info("Session %r failed: %s", request.fence.session_id, outcome.message)
            await record_failure(worker, request.fence, outcome)
        raise application_error(outcome)
    except RetryLaterError as retry:
        failure = retry.failure
        when = "shortly" if retry.delay is None else f"in {retry.delay:.1f} s"
        logger.warning(
            "Session %r tries again %s: %s", request.fence.session_id, when, failure.message
        )
        raise application_error(failure, retry=True, delay=retry.delay) from None
    finally:
        heartbeats.cancel()


async def record_failure(worker: WorkerContext, fence: Fence, failure: Failure) -> None:
    """Fail a run, unless it has already ended or its session can't be written."""
    with suppress(HelixError):
        await worker.commit(fence.session_id, lambda tx: fail_run(tx, fence, failure))


def run_for_fence(snapshot: SessionSnapshot, fence: Fence) -> RunRecord:
    """The run that `fence` names, if it hasn't gone on under another fence."""
    run = snapshot.session.run
    if not run or run.id != fence.run_id:
        run = snapshot.record(RecordKind.RUN, RunRecord, fence.run_id)
    if not run or run.epoch != fence.epoch:
        raise RunSupersededError(f"Run {fence.run_id} is gone, or has another workflow now.")
    return run


async def _attempt(work: Awaitable[Payload]) -> Payload | Failure:
    try:
        return await work
    except RetryLaterError:
        raise
    except RunFailedError as error:
        return error.failure
    except SessionNotFoundError as error:
        advice = "Unless it was deleted, this worker has another store than the client."
        logger.info("%s %s", error, advice)
        return SessionNotFoundError(f"{error} {advice}").failure
    except HelixError as error:
        # A provider's error gets here only once its attempts are used up.
        if error.retryable and not isinstance(error, ProviderError):
            raise RetryLaterError(error.failure) from None
        return error.failure
    except Exception as error:
        log_traceback("An activity failed unexpectedly", error)
        return HelixError(f"The worker met an unexpected error. {describe(error)}").failure


async def _until_shutdown(work: Callable[[], Awaitable[Payload]], grace: float) -> Payload:
    """Temporal lets a local activity outlast the grace period, and schedules the next one too."""
    if not activity.info().is_local:
        return await work()
    stopping = HelixError("The worker is stopping.", retryable=True).failure
    handover = RetryLaterError(stopping, 1.1 * LOCAL_RETRY_THRESHOLD)
    if activity.is_worker_shutdown():
        raise handover

    async def limit_to_grace() -> None:
        await activity.wait_for_worker_shutdown()
        limit.reschedule(asyncio.get_running_loop().time() + grace)

    try:
        async with asyncio.timeout(None) as limit:
            watcher = asyncio.create_task(limit_to_grace())
            try:
                return await work()
            finally:
                watcher.cancel()
    except TimeoutError:
        if limit.expired():
            raise handover from None
        raise


async def _heartbeat() -> None:
    if timeout := activity.info().heartbeat_timeout:
        while True:
            await asyncio.sleep(timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT)
            activity.heartbeat()


def application_error(
    failure: Failure, *, retry: bool = False, delay: float | None = None
) -> ApplicationError:
    """A failure in the form that Temporal carries."""
    return ApplicationError(
        failure.message,
        failure.model_dump(mode="json"),
        type=failure.code.value,
        non_retryable=not retry,
        next_retry_delay=None if delay is None else timedelta(seconds=delay),
        # It is logged here, in one line. Temporal would add a traceback to any other category.
        category=ApplicationErrorCategory.BENIGN,
    )
