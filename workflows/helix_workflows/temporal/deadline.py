"""The workflow that times one opening of a call."""

from datetime import timedelta

from temporalio import workflow

from helix_temporal.core.activity_payloads import DEADLINE_WORKFLOW, Activity, Wire


@workflow.defn(name=DEADLINE_WORKFLOW, sandboxed=False)
class DeadlineWorkflow:
    """Its shape is frozen: it may sleep for months, and wake on whichever version is there."""

    @workflow.run
    async def run(self, at: float, expire: Wire) -> None:
        await workflow.sleep(max(at - workflow.time(), 0.001))
        await workflow.execute_activity(
            Activity.EXPIRE_CALL.value, expire, start_to_close_timeout=timedelta(minutes=1)
        )
