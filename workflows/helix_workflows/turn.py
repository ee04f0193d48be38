"""The turn loop, which is the same on every engine."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeAlias

from helix_temporal.core.activity_payloads import (
    Activity,
    FailInput,
    TurnInput,
    TurnResult,
    Wire,
    pack,
    unpack,
)
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.core.planner import plan_step_processing
from helix_temporal.core.session.records import RunStatus
from helix_workflows.scheduler import Job, Scheduler
from helix_workflows.steps import Steps

Loop: TypeAlias = Callable[[Steps], Awaitable[RunStatus]]

RECORDING_TIMEOUT = timedelta(hours=1)


async def turn_loop(steps: Steps) -> RunStatus:
    """Ask the model and run its calls, until the run ends."""
    while True:
        step = await steps.run_llm_step()
        plan = plan_step_processing(step, siblings_first=steps.gates.siblings_first)
        status = plan.status_update or await steps.run_calls(plan)
        if status is not RunStatus.RUNNING:
            return status
        steps.continue_as_new_if_long()


async def drive_turn(scheduler: Scheduler, wire: Wire, loop: Loop = turn_loop) -> Wire:
    """Read a workflow's input and run `loop`. A failure is recorded in the store, and ends it."""
    try:
        return TurnResult(status=await loop(Steps(TurnInput.from_wire(wire), scheduler))).to_wire()
    except Exception as error:
        failure = error.failure if isinstance(error, HelixError) else scheduler.failure_of(error)
        if failure is None:
            raise
    if failure.code is not ErrorCode.STATE_RUN_SUPERSEDED:
        await _record_failure(scheduler, wire, failure)
        scheduler.fail(failure)
    return TurnResult().to_wire()


async def _record_failure(scheduler: Scheduler, wire: Wire, failure: Failure) -> None:
    try:
        request = FailInput(fence=unpack(wire)["fence"], failure=failure)
    except (ValueError, KeyError, TypeError):
        return  # Not even the fence can be read, so the run is left to the reconciler.
    await scheduler.execute(Job(Activity.FAIL_RUN, pack(request), RECORDING_TIMEOUT, local=True))
