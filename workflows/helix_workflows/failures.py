"""A workflow that can't go on says why in the store, and ends rather than spins."""

from datetime import timedelta

from pydantic import ValidationError
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from helix_temporal.core.activity_payloads import Activity, FailInput, Wire, pack, unpack
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_workflows.scheduler import Job, current_scheduler

RECORDING_TIMEOUT = timedelta(hours=1)


def failure_of(error: Exception) -> Failure:
    """The failure that an activity reported, or the nearest to it."""
    if isinstance(error, HelixError):
        return error.failure
    cause = error.cause if isinstance(error, ActivityError) else error
    if isinstance(cause, CancelledError):
        message = "The run's workflow was cancelled in Temporal. Send a message to go on."
        return Failure(code=ErrorCode.FRAMEWORK_WORKFLOW_LOST, message=message, retryable=True)
    if isinstance(cause, ApplicationError) and cause.details:
        try:
            return Failure.model_validate(cause.details[0])
        except ValidationError:
            return HelixError(cause.message, ErrorCode.FRAMEWORK_PAYLOAD_VERSION).failure
    return HelixError(f"An activity failed: {cause}").failure


async def record_failure(turn: Wire, failure: Failure) -> None:
    """Fail the run. If even its fence can't be read, that is left to the reconciler."""
    try:
        request = FailInput(fence=unpack(turn)["fence"], failure=failure)
    except (ValueError, KeyError, TypeError):
        return
    job = Job(Activity.FAIL_RUN, pack(request), timeout=RECORDING_TIMEOUT, local=True)
    await current_scheduler.get().execute(job)
