"""The workflow that owns the turn loop."""

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from helix_temporal.core.data import replace
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.payloads import TURN_WORKFLOW, TurnInput, TurnResult, Wire
from helix_temporal.core.records import RunStatus
from helix_workflows.failures import failure_of, record_failure
from helix_workflows.gates import open_gates
from helix_workflows.steps import Steps


# The sandbox would import this module afresh for every run. Recorded histories check determinism
# instead, and no application code runs here.
@workflow.defn(name=TURN_WORKFLOW, sandboxed=False)
class TurnWorkflow:
    """One run. The store has the conversation, so the workflow holds only a step's number."""

    @workflow.run
    async def run(self, wire: Wire) -> Wire:
        try:
            return TurnResult(status=await self.loop(TurnInput.from_wire(wire))).to_wire()
        except (ActivityError, ApplicationError, HelixError) as error:
            failure = failure_of(error)
        if failure.code is ErrorCode.STATE_RUN_SUPERSEDED:
            return TurnResult().to_wire()
        await record_failure(wire, failure)
        raise ApplicationError(failure.message, type=failure.code.value, non_retryable=True)

    async def loop(self, turn: TurnInput) -> RunStatus:
        """Ask the model and run its calls, until the run ends."""
        steps, number = Steps(turn.fence, turn.route, open_gates()), turn.step
        while True:
            step = await steps.run_llm_step(number)
            status = await steps.run_calls(step.calls) if step.calls else step.status
            if status is not RunStatus.RUNNING:
                return status
            number = step.next_step
            if steps.history_is_long:
                workflow.continue_as_new(replace(turn, step=number).to_wire())
