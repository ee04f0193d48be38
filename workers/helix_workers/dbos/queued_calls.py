"""Runs a call on a tool's task queue: as a workflow of its own, for which a step waits."""

from helix_activities import WorkerContext
from helix_temporal.core.activity_payloads import Wire
from helix_temporal.core.errors import Failure
from helix_temporal.engine.dbos.engine import CALL_WORKFLOW, ENDINGS, DbosEngine, topic_of
from helix_workers.within_step.attempts import Attempts
from helix_workers.within_step.queued_calls import Where, await_queued_call, lost_call
from helix_workflows.outcomes import from_record
from helix_workflows.scheduler import Job


async def run_on_queue(
    worker: WorkerContext, engine: DbosEngine, attempts: Attempts, workflow_id: str, job: Job
) -> Wire | Failure:
    """The call's result."""
    queue = job.task_queue or ""

    async def look() -> Wire | Failure | Where:
        found = await engine.status(workflow_id)
        if found is None:
            await engine.enqueue(CALL_WORKFLOW, workflow_id, queue, job.wire)
        elif found.status == "SUCCESS" and found.output:
            return from_record(found.output, job)
        elif ending := ENDINGS.get(found.status):
            return lost_call(job, ending)
        elif found.status == "PENDING":
            if not await worker.store.leases.is_dead(holder := f"{found.executor_id}@{queue}"):
                return Where.WITH_WORKER
            await engine.retry_activity(workflow_id, holder)
        return Where.ON_QUEUE

    return await await_queued_call(worker, attempts, workflow_id, job, look, topic_of(workflow_id))
