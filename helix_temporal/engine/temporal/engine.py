"""Starts workflows, and does on Temporal all else that is asked of an engine."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.errordetails.v1 import NamespaceNotActiveFailure
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.core.activity_payloads import (
    DEADLINE_WORKFLOW,
    TURN_WORKFLOW,
    WAKE_SIGNAL,
    ExpireInput,
    TurnInput,
)
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.engine.protocol import Engine, Execution

START_TIMEOUT = timedelta(seconds=10)

REFUSALS = {
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.FAILED_PRECONDITION,
}
"""After any other error the workflow may have started all the same."""

_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class TemporalEngine:
    """An `Engine`. What Temporal refuses or doesn't answer is raised as its `RPCError`."""

    def __init__(self, temporal: Client) -> None:
        self.temporal = temporal

    async def start_turn(self, workflow_id: str, turn: TurnInput) -> bool:
        try:
            await self.temporal.start_workflow(
                turn.route.workflow or TURN_WORKFLOW,
                turn.to_wire(),
                id=workflow_id,
                task_queue=turn.route.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                request_eager_start=True,
                rpc_timeout=START_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            return False
        return True

    async def start_timer(
        self, workflow_id: str, task_queue: str, at: float, expire: ExpireInput
    ) -> None:
        await self.temporal.start_workflow(
            DEADLINE_WORKFLOW,
            args=[at, expire.to_wire()],
            id=workflow_id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            rpc_timeout=START_TIMEOUT,
        )

    async def wake(self, workflow_id: str) -> None:
        with suppress(RPCError):
            handle = self.temporal.get_workflow_handle(workflow_id)
            await handle.signal(WAKE_SIGNAL, rpc_timeout=START_TIMEOUT)

    async def terminate(self, workflow_id: str, reason: str) -> None:
        with suppress(RPCError):
            handle = self.temporal.get_workflow_handle(workflow_id)
            await handle.terminate(reason=reason, rpc_timeout=START_TIMEOUT)

    async def describe(self, workflow_id: str) -> Execution | None:
        handle = self.temporal.get_workflow_handle(workflow_id)
        try:
            found = await handle.describe(rpc_timeout=START_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None
        ended = found.status.name.lower() if found.status and found.status not in _OPEN else None
        return Execution(found.task_queue, ended, found)

    async def backlog(self, task_queue: str) -> int:
        kinds = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
        return sum([await self._backlog(task_queue, kind) for kind in kinds])

    async def _backlog(self, task_queue: str, kind: TaskQueueType.ValueType) -> int:
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=task_queue),
            task_queue_type=kind,
            report_stats=True,
        )
        service = self.temporal.workflow_service
        found = await service.describe_task_queue(request, timeout=START_TIMEOUT)
        return found.stats.approximate_backlog_count


async def start_workflow(engine: Engine, session: SessionRecord) -> bool:
    """Start the workflow that the live run is owed. False if someone already has."""
    assert session.run
    run = session.run
    turn = TurnInput(fence=session.fence, route=run.route, step=run.steps)
    return await engine.start_turn(run.workflow_id, turn)


def is_failing_over(error: RPCError) -> bool:
    """Whether a refusal says only that the namespace is active in another cluster for now."""
    details = error.grpc_status.details
    return any(detail.Is(NamespaceNotActiveFailure.DESCRIPTOR) for detail in details)


def refusal(session: SessionRecord, error: RPCError) -> HelixError:
    """The error for a start that failed with one of `REFUSALS`."""
    return HelixError(
        f"Temporal refused to start a run of session {session.id!r}: {error.message}",
        ErrorCode.FRAMEWORK_START_REFUSED,
    )


@contextmanager
def reaching_temporal() -> Iterator[None]:
    """Gives Temporal's errors our code."""
    try:
        yield
    except RPCError as error:
        raise HelixError(
            f"Temporal did not answer: {error.message}",
            ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
            retryable=True,
        ) from None
