"""The workflow that owns the turn loop."""

from collections.abc import Awaitable, Callable

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from helix_temporal.core.activity_payloads import TURN_WORKFLOW, TurnInput, TurnResult, Wire
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.planner import plan_step_processing
from helix_temporal.core.session.records import RunStatus
from helix_workflows.failures import failure_of, record_failure
from helix_workflows.patches import applied_patches
from helix_workflows.steps import Steps


async def turn_loop(steps: Steps) -> RunStatus:
    """Ask the model and run its calls, until the run ends."""
    while True:
        step = await steps.run_llm_step()
        plan = plan_step_processing(step, siblings_first=steps.gates.siblings_first)
        status = plan.status_update or await steps.run_calls(plan)
        if status is not RunStatus.RUNNING:
            return status
        steps.continue_as_new_if_long()


async def run_turn(wire: Wire, loop: Callable[[Steps], Awaitable[RunStatus]] = turn_loop) -> Wire:
    """A turn workflow's body: read its input, drive `loop`, and see that a failure is recorded."""
    try:
        return TurnResult(
            status=await loop(Steps(TurnInput.from_wire(wire), applied_patches()))
        ).to_wire()
    except (ActivityError, ApplicationError, HelixError) as error:
        failure = failure_of(error)
    if failure.code is ErrorCode.STATE_RUN_SUPERSEDED:
        return TurnResult().to_wire()
    await record_failure(wire, failure)
    raise ApplicationError(failure.message, type=failure.code.value, non_retryable=True)


# The sandbox would import this module afresh for every run. Recorded histories check determinism
# instead, and no application code runs here.
@workflow.defn(name=TURN_WORKFLOW, sandboxed=False)
class TurnWorkflow:
    """One run. The store has the conversation, so the workflow holds only a step's number."""

    @workflow.run
    async def run(self, wire: Wire) -> Wire:
        return await run_turn(wire)
