"""The turn loop as a Temporal workflow."""

from temporalio import workflow

from helix_temporal.core.activity_payloads import TURN_WORKFLOW, Wire
from helix_workflows.scheduler import current_scheduler
from helix_workflows.temporal.scheduler import TemporalScheduler
from helix_workflows.turn import Loop, drive_turn, turn_loop


async def run_turn(wire: Wire, loop: Loop = turn_loop) -> Wire:
    """A turn workflow's body: read its input, drive `loop`, and see that a failure is recorded."""
    return await drive_turn(current_scheduler.get(TemporalScheduler()), wire, loop)


# The sandbox would import this module afresh for every run. Recorded histories check determinism
# instead, and no application code runs here.
@workflow.defn(name=TURN_WORKFLOW, sandboxed=False)
class TurnWorkflow:
    """One run. The store has the conversation, so the workflow holds only a step's number."""

    @workflow.run
    async def run(self, wire: Wire) -> Wire:
        return await run_turn(wire)
