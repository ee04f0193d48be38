"""A call that waits for a tool's task queue: it waits for busy workers, but not for absent ones."""

from helix_activities.runtime.activity_context import RetryLaterError
from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal.core.activity_payloads import CallsInput, QueueResult
from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import CallError
from helix_temporal.core.rules.tool_calls import give_up_call
from helix_temporal.core.session.records import RunStatus
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.engine.protocol import RetryReason


async def check_tool_queue(worker: WorkerContext, request: CallsInput) -> QueueResult:
    """Answer the call `no_worker` if its queue has no workers. Say whether it is to wait on."""
    [call], fence = request.calls, request.fence
    queue = call.placement.task_queue or ""
    is_abandoned = await worker.store.leases.is_abandoned(queue)

    def check(tx: Transaction) -> QueueResult:
        if is_abandoned and tx.session.is_live(fence):
            cause = f"No worker serves the task queue {queue!r}."
            give_up_call(tx, fence, call.call_id, CallError.NO_WORKER, cause)
        status = tx.run_for_fence(fence).status
        return QueueResult(
            keep_waiting=not is_abandoned and status is RunStatus.RUNNING, status=status
        )

    return await worker.commit(fence.session_id, check)


async def watch_tool_queue(worker: WorkerContext, request: CallsInput) -> QueueResult:
    """`check_tool_queue`, retried until the wait is over. Retries add nothing to a history."""
    if (result := await check_tool_queue(worker, request)).keep_waiting:
        waiting = HelixError(RetryReason.BUSY_QUEUE.value, retryable=True)
        raise RetryLaterError(waiting.failure, worker.timing.queue_timeout, is_routine=True)
    return result
