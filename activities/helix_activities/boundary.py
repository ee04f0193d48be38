"""The edge of every activity: payloads in and out, heartbeats, and errors that carry our codes."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Protocol, Self, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from helix_activities.host import Host
from helix_temporal.core.errors import ErrorCode, Failure, HelixError, ProviderError
from helix_temporal.core.payloads import SUPERSEDED, Payload, Wire
from helix_temporal.core.records import Fence, RunStatus, SessionRecord
from helix_temporal.core.rules.ending import fail_run
from helix_temporal.core.secrets import describe, redact
from helix_temporal.stores.outages import persistently

logger = logging.getLogger("helix.worker")

HEARTBEATS_PER_TIMEOUT = 6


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


async def serve(
    host: Host, kind: type[F], wire: Wire, work: Callable[[Host, F], Awaitable[Payload]]
) -> Wire:
    """Run `work`. An error that another attempt wouldn't mend is recorded as the run's failure."""
    try:
        request = kind.from_wire(wire)
    except HelixError as error:
        raise _final(error.failure) from None
    heartbeats = asyncio.create_task(_heartbeat())
    try:
        outcome = await _attempt(work(host, request))
        if isinstance(outcome, Payload):
            return outcome.to_wire()
        if outcome.code not in SUPERSEDED:
            logger.info("Session %r failed: %s", request.fence.session_id, outcome.message)
            await record_failure(host, request.fence, outcome)
        raise _final(outcome)
    except RetryLaterError as retry:
        failure = retry.failure
        logger.warning("Session %r will try again: %s", request.fence.session_id, failure.message)
        delay = None if retry.delay is None else timedelta(seconds=retry.delay)
        raise _error(failure, non_retryable=False, next_retry_delay=delay) from None
    finally:
        heartbeats.cancel()


async def record_failure(host: Host, fence: Fence, failure: Failure) -> None:
    """Fail a run, unless it has already ended or its session can't be written."""
    ledger = host.store.ledger
    with suppress(HelixError):
        await persistently(
            lambda: ledger.commit(fence.session_id, lambda commit: fail_run(commit, fence, failure))
        )


async def standing(host: Host, session: SessionRecord, fence: Fence) -> RunStatus:
    """The status of the run that `fence` names, if it hasn't gone on under another fence."""
    run = await host.store.run_record(session, fence.run_id)
    if run.epoch != fence.epoch:
        raise HelixError(
            f"Run {fence.run_id} has moved to another workflow.", ErrorCode.STATE_RUN_SUPERSEDED
        )
    return run.status


def log_traceback(what: str, error: BaseException) -> None:
    """Log an exception from an application's code or ours, without the passwords in it."""
    logger.warning("%s:\n%s", what, redact("".join(traceback.format_exception(error))).rstrip())


async def _attempt(work: Awaitable[Payload]) -> Payload | Failure:
    try:
        return await work
    except RetryLaterError:
        raise
    except HelixError as error:
        # A provider's error gets here only once its attempts are used up.
        if error.retryable and not isinstance(error, ProviderError):
            raise RetryLaterError(error.failure) from None
        return error.failure
    except Exception as error:
        log_traceback("An activity failed unexpectedly", error)
        return HelixError(f"The worker met an unexpected error. {describe(error)}").failure


async def _heartbeat() -> None:
    if timeout := activity.info().heartbeat_timeout:
        while True:
            await asyncio.sleep(timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT)
            activity.heartbeat()


def _final(failure: Failure) -> ApplicationError:
    return _error(failure, non_retryable=True, next_retry_delay=None)


def _error(
    failure: Failure, *, non_retryable: bool, next_retry_delay: timedelta | None
) -> ApplicationError:
    return ApplicationError(
        failure.message,
        failure.model_dump(mode="json"),
        type=failure.code.value,
        non_retryable=non_retryable,
        next_retry_delay=next_retry_delay,
        # It is logged here, in one line. Temporal would add a traceback to any other category.
        category=ApplicationErrorCategory.BENIGN,
    )
