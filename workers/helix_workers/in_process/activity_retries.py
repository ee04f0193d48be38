"""Runs an activity's attempts as Temporal would, but with next to no wait between them."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from itertools import count

from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter
from temporalio.exceptions import ActivityError, ApplicationError, RetryState
from temporalio.testing import ActivityEnvironment

from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.activity_payloads import Wire
from helix_workflows.scheduler import Job

QUICK_ATTEMPTS = 20
PAUSE = 0.05
"""Seconds between any further attempts, so that a store that is down isn't asked in a spin."""

_CONVERTER = DataConverter.default


def carried(wire: Wire) -> Wire:
    """A payload as it would come out of Temporal."""
    converter = _CONVERTER.payload_converter
    return converter.from_payloads(converter.to_payloads([wire]))[0]


async def run_attempts(
    function: Callable[[Wire], Awaitable[Wire]],
    job: Job,
    workflow_id: str,
    task_queue: str,
    is_wanted: Callable[[], bool],
) -> Wire:
    """Try until an attempt succeeds, fails for good, or has no workflow left to report to."""
    for attempt in count(1):
        # The SDK's own stand-in for a worker: it takes the heartbeats, and never shuts down.
        environment = ActivityEnvironment()
        environment.info = dataclasses.replace(
            environment.info,
            activity_type=job.name.value,
            attempt=attempt,
            is_local=job.local,
            task_queue=job.task_queue or task_queue,
            workflow_id=workflow_id,
        )
        try:
            return carried(await environment.run(function, carried(job.wire)))
        except ApplicationError as error:
            if error.non_retryable:
                raise _failed(job) from _carried_error(error)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log_traceback(f"The activity {job.name} failed", error)
        await asyncio.sleep(0 if attempt < QUICK_ATTEMPTS else PAUSE)
        if not is_wanted():
            break
    raise asyncio.CancelledError


def _carried_error(error: ApplicationError) -> BaseException:
    failure = Failure()
    _CONVERTER.failure_converter.to_failure(error, _CONVERTER.payload_converter, failure)
    return _CONVERTER.failure_converter.from_failure(failure, _CONVERTER.payload_converter)


def _failed(job: Job) -> ActivityError:
    return ActivityError(
        "Activity task failed",
        scheduled_event_id=0,
        started_event_id=0,
        identity="in-process",
        activity_type=job.name.value,
        activity_id="",
        retry_state=RetryState.NON_RETRYABLE_FAILURE,
    )
