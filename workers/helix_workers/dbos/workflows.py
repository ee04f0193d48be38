"""The two workflows that DBOS knows, and how one leaves a worker before it has ended."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from dbos import DBOS, SetWorkflowID
from dbos._error import (
    DBOSUnexpectedStepError,
    DBOSWorkflowCancelledError,
    DBOSWorkflowConflictIDError,
    DBOSWorkflowIDInUseError,
)

from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.activity_payloads import TURN_WORKFLOW, Activity, TurnInput, Wire
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.core.session.records import DEFAULT_PRIORITY
from helix_temporal.engine.dbos.engine import CALL_WORKFLOW
from helix_workers.dbos.host import WorkerHost
from helix_workers.in_process.slots import Place
from helix_workflows.dbos.scheduler import DbosScheduler, HandOver, RunFailedError
from helix_workflows.scheduler import Job
from helix_workflows.steps import BACKOFF

logger = logging.getLogger("helix.worker")

_hosts: list[WorkerHost] = []
_running: list[str] = []
"""A workflow that was requeued can be in this twice for a moment."""


class _Left(BaseException):
    """Ends this process's part in a workflow. DBOS records no outcome for it."""


@contextmanager
def hosted_by(host: WorkerHost) -> Iterator[None]:
    """Give `host` the workflows of its task queue for the length of the block."""
    _hosts.append(host)
    try:
        yield
    finally:
        _hosts.remove(host)


def running_here() -> set[str]:
    """The ids of the workflows whose code this process is running."""
    return set(_running)


@contextmanager
def _counted_as_running(workflow_id: str) -> Iterator[None]:
    _running.append(workflow_id)
    try:
        yield
    finally:
        _running.remove(workflow_id)


@DBOS.workflow(name=TURN_WORKFLOW, max_recovery_attempts=None)
async def turn_workflow(task_queue: str, wire: Wire) -> Wire:
    """A run."""
    place = Place()
    with suppress(HelixError):  # The loop fails a run whose input it can't read.
        turn = TurnInput.from_wire(wire)
        place = Place(turn.route.priority or DEFAULT_PRIORITY, turn.fairness_key)
    return await _on_host(
        task_queue, place, lambda host: DbosScheduler(task_queue, host).run_turn(wire)
    )


@DBOS.workflow(name=CALL_WORKFLOW, max_recovery_attempts=None)
async def call_workflow(task_queue: str, wire: Wire) -> Wire:
    """One call on a tool's task queue. Its outcome is all that DBOS need record."""

    async def call(host: WorkerHost) -> Wire:
        job = Job(Activity.RUN_TOOL_CALL, wire, timedelta.max, BACKOFF)
        outcome = await host.run_queued_call(DBOS.workflow_id or "", job)
        return {"failed": outcome.code.value} if isinstance(outcome, Failure) else outcome

    return await _on_host(task_queue, Place(), call)


async def start_in_place(workflow_id: str, turn: TurnInput) -> bool:
    """Start a run's workflow in this process. False if the id has been used."""
    with (
        suppress(DBOSWorkflowIDInUseError),
        SetWorkflowID(workflow_id, workflow_id_reuse_policy="reject"),
    ):
        await DBOS.start_workflow_async(turn_workflow, turn.route.task_queue, turn.to_wire())
        return True
    return False


async def _on_host(
    task_queue: str, place: Place, body: Callable[[WorkerHost], Awaitable[Wire]]
) -> Wire:
    workflow_id = DBOS.workflow_id or ""
    host = await _host_for(workflow_id, task_queue)
    with _counted_as_running(workflow_id), host.holding(place):
        try:
            return await body(host)
        except HandOver as leaving:
            await host.hand_over(workflow_id, leaving.task_queue)
        except (DBOSWorkflowCancelledError, DBOSWorkflowConflictIDError):
            logger.debug("The workflow %s was ended, or taken by another worker.", workflow_id)
        except DBOSUnexpectedStepError:
            # The run is live though its workflow has completed, so a reconciler gives it a new one.
            logger.info("The workflow %s was recorded by a newer release.", workflow_id)
            return None
        except RunFailedError:
            raise
        except Exception as error:
            if await host.queue_of(workflow_id):  # Else it has been deleted under us.
                log_traceback(f"The workflow {workflow_id} raised", error)
                raise RunFailedError(ErrorCode.FRAMEWORK_INTERNAL.value) from None
    raise _Left


async def _host_for(workflow_id: str, first_queue: str) -> WorkerHost:
    """DBOS doesn't tell a workflow which queue it came from, and it may have left its first."""
    hosts = sorted(_hosts, key=lambda host: host.is_stopping)
    if not hosts:
        raise _Left  # Its executor has no lease on the queue, so a reconciler recovers it.
    queue: str | None = hosts[0].task_queue
    if any(host.task_queue != queue for host in hosts):
        queue = await hosts[0].queue_of(workflow_id) or first_queue
    return next((host for host in hosts if host.task_queue == queue), hosts[0])
