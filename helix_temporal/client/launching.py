"""Starts workflows, each under an id that makes a second start harmless."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.payloads import DEADLINE_WORKFLOW, TURN_WORKFLOW, ExpireInput, TurnInput
from helix_temporal.core.records import SessionRecord

START_TIMEOUT = timedelta(seconds=10)

REFUSALS = {
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.FAILED_PRECONDITION,
}
"""After any other error the workflow may have started all the same."""


async def start_workflow(temporal: Client, session: SessionRecord) -> bool:
    """Start the workflow that the live run is owed. False if someone already has."""
    assert session.run
    run = session.run
    try:
        await temporal.start_workflow(
            run.route.workflow or TURN_WORKFLOW,
            TurnInput(fence=session.fence, route=run.route, step=run.steps).to_wire(),
            id=run.workflow_id,
            task_queue=run.route.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            request_eager_start=True,
            rpc_timeout=START_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def start_timer(temporal: Client, session: SessionRecord, opening: int, queue: str) -> None:
    """Start the workflow that times one opening of a call."""
    expire = ExpireInput(session_id=session.id, incarnation=session.incarnation, opening=opening)
    await temporal.start_workflow(
        DEADLINE_WORKFLOW,
        args=[session.head.deadlines[opening].timestamp(), expire.to_wire()],
        id=ids.deadline_id(session, opening),
        task_queue=queue,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        rpc_timeout=START_TIMEOUT,
    )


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
