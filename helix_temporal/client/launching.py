"""From a claim in the store to a workflow on Temporal."""

import logging
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.core.commit import Commit
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.payloads import TURN_WORKFLOW, TurnInput
from helix_temporal.core.records import SessionRecord
from helix_temporal.core.rules.starting import take_back
from helix_temporal.core.secrets import describe
from helix_temporal.stores import SessionStore

logger = logging.getLogger("helix.client")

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
            TURN_WORKFLOW,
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


async def launch(temporal: Client, store: SessionStore, start: Commit, *, undo: bool) -> None:
    """Start the workflow of the run that `start` claimed. With `undo`, a refusal takes it back."""
    session = start.session
    try:
        await start_workflow(temporal, session)
    except Exception as error:
        if undo and isinstance(error, RPCError) and error.status in REFUSALS:
            refusal = HelixError(
                f"Temporal refused to start a run of session {session.id!r}: {error.message}",
                ErrorCode.FRAMEWORK_START_REFUSED,
            )
            if await store.ledger.commit(
                session.id, lambda c: take_back(c, start, refusal.failure)
            ):
                raise refusal from None
        logger.warning(
            "Temporal didn't confirm the start of a run of session %r. The run is stored, and a "
            "worker will start it. %s",
            *(session.id, describe(error)),
        )
