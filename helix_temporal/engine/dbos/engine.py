"""The `Engine` protocol, on DBOS's client."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import Any, ParamSpec, TypeVar

from dbos import DBOSClient, EnqueueOptions, WorkflowStatus
from dbos._error import DBOSException, DBOSWorkflowIDInUseError
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from helix_temporal.core.activity_payloads import (
    PROTOCOL,
    TURN_WORKFLOW,
    WAKE_SIGNAL,
    DueInput,
    ExpireInput,
    TurnInput,
    Wire,
)
from helix_temporal.core.ids import short_hash, workflow_family
from helix_temporal.core.redaction import describe
from helix_temporal.core.session.records import DEFAULT_PRIORITY
from helix_temporal.engine.dbos.database import SystemDatabase
from helix_temporal.engine.protocol import (
    EngineUnavailableError,
    Execution,
    PendingActivity,
    QueueUser,
)
from helix_temporal.stores.transactor import Transactor

P = ParamSpec("P")
T = TypeVar("T")

APPLICATION = "helix"
APPLICATION_VERSION = f"helix-{PROTOCOL}"
"""The same for every deploy. A version of the agents is a queue, and a change of ours a patch."""

CALL_WORKFLOW = "helix_call"
"""Runs one call on a tool's task queue. Like a run's, its arguments are a queue and a payload."""

ENDINGS = {
    "SUCCESS": "completed",
    "ERROR": "failed",
    "CANCELLED": "terminated",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "failed",
}
TIMEOUT = 10.0
PAGE = 1000

# DBOS's client blocks. Its own async methods would take over the event loop's default threads.
_threads = ThreadPoolExecutor(8, "helix-dbos")


def topic_of(name: str) -> str:
    """The store's wake-up for a queue or a workflow. It spares a wait for DBOS's next poll."""
    return f"dbos:{short_hash(name)}"


def cause_of(error: Exception) -> BaseException:
    """The driver's own error. SQLAlchemy's adds the statement and its values."""
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


class DbosEngine:
    """An `Engine` whose timers are no workflows. Its workers find them in the store's due index."""

    def __init__(
        self, client: DBOSClient, database: SystemDatabase, transactor: Transactor
    ) -> None:
        self.client = client
        self.database = database
        self.start_in_place: Callable[[str, TurnInput], asyncio.Future[bool] | None] | None = None
        """A worker's way to start a run without the queue. It gives `None` for another's run."""
        self.time_in_place: Callable[[str, float, Wire], None] | None = None
        """A worker's way to be prompt with a timer that it sets itself."""
        self._transactor = transactor

    async def start_turn(self, workflow_id: str, turn: TurnInput) -> bool:
        if self.start_in_place and (starting := self.start_in_place(workflow_id, turn)):
            return await _answer(starting)
        queue, priority = turn.route.task_queue, turn.route.priority
        return await self.enqueue(TURN_WORKFLOW, workflow_id, queue, turn.to_wire(), priority)

    async def enqueue(
        self, name: str, workflow_id: str, task_queue: str, wire: Wire, priority: int | None = None
    ) -> bool:
        """Put a workflow on a queue, and wake its workers. False if the id has been used."""
        options = EnqueueOptions(
            workflow_name=name,
            queue_name=task_queue,
            workflow_id=workflow_id,
            workflow_id_reuse_policy="reject",
            app_version=APPLICATION_VERSION,
            priority=priority or DEFAULT_PRIORITY,
        )

        def enqueue() -> bool:
            with suppress(DBOSWorkflowIDInUseError):
                self.client.enqueue(options, task_queue, wire)
                return True
            return False

        if is_new := await _ask(enqueue):
            await self._transactor.wake(topic_of(task_queue))
        return is_new

    async def start_timer(
        self, workflow_id: str, task_queue: str, at: float, expire: ExpireInput | DueInput
    ) -> None:
        if self.time_in_place:
            self.time_in_place(workflow_id, at, expire.to_wire())
        await self._transactor.wake(topic_of(task_queue))

    async def wake(self, workflow_id: str) -> None:
        with suppress(EngineUnavailableError):
            await _ask(self.client.send, workflow_id, True, WAKE_SIGNAL)

    async def terminate(self, workflow_id: str, reason: str) -> None:
        if workflow_id.removeprefix(workflow_family(workflow_id)).startswith("deadline-"):
            return  # A timer was never started.
        with suppress(EngineUnavailableError):
            await _ask(self.client.cancel_workflow, workflow_id)
        await self.wake(workflow_id)  # One that waits wouldn't notice.

    async def delete(self, workflow_ids: Sequence[str]) -> int:
        count = 0
        for family in set(map(workflow_family, workflow_ids)):
            listed = await self._list(workflow_id_prefix=family)
            count += await self.delete_exactly(
                [each for each in listed if workflow_family(each) == family]
            )
        return count

    async def delete_ended(self, before: datetime) -> int:
        """Delete the workflows that ended before a time."""
        count, names = 0, [TURN_WORKFLOW, CALL_WORKFLOW]
        while old := await self._list(name=names, completed_before=before.isoformat(), limit=PAGE):
            count += await self.delete_exactly(old)
        return count

    async def delete_exactly(self, workflow_ids: list[str]) -> int:
        """Delete these workflows, and no others of their sessions."""
        for start in range(0, len(workflow_ids), PAGE):
            await _ask(self.client.delete_workflows, workflow_ids[start : start + PAGE])
        return len(workflow_ids)

    async def unfinished(self, before: datetime) -> dict[str, Execution]:
        """The workflows that began before a time and haven't ended, by id."""
        found = await _ask(
            self.client.list_workflows,
            name=[TURN_WORKFLOW, CALL_WORKFLOW],
            status=["ENQUEUED", "PENDING"],
            end_time=before.isoformat(),
        )
        return {each.workflow_id: _execution(each) for each in found}

    async def pending_on(self, executor_id: str) -> list[str]:
        """The ids of the workflows that an executor has taken and not finished."""
        return await self._list(status="PENDING", executor_id=executor_id)

    async def describe(self, workflow_id: str) -> Execution | None:
        return _execution(found) if (found := await self.status(workflow_id)) else None

    async def status(self, workflow_id: str) -> WorkflowStatus | None:
        """DBOS's own record of a workflow."""
        found = await _ask(self.client.list_workflows, workflow_ids=[workflow_id])
        return found[0] if found else None

    async def retry_activity(self, workflow_id: str, activity_id: str) -> None:
        """Take a workflow from the worker that `activity_id` names, since it holds every step."""
        with suppress(EngineUnavailableError):
            workflow = await self.describe(workflow_id)
            if workflow and workflow.worker == activity_id:
                await self.requeue(workflow_id, workflow.task_queue)

    async def requeue(self, workflow_id: str, task_queue: str) -> None:
        """Have a queue's next worker replay a workflow and go on. Its last can record no more."""
        await _ask(self.client.resume_workflow, workflow_id, queue_name=task_queue)
        await self._transactor.wake(topic_of(task_queue))

    async def note_retries(self, workflow_id: str, activity: PendingActivity | None) -> None:
        """Show `describe` an activity that keeps failing, or that none does. Best effort."""
        attributes = {"retrying": asdict(activity)} if activity else None
        with suppress(EngineUnavailableError):
            await _ask(self.client.update_workflow_attributes, workflow_id, attributes)

    async def backlog(self, task_queue: str) -> int:
        return len(await self._list(queue_name=task_queue, status="ENQUEUED"))

    async def users_of(self, task_queues: Sequence[str]) -> list[QueueUser]:
        return []  # It runs no workflows but those of runs and their calls.

    async def ping(self) -> None:
        """Raise `ConnectionError` unless the database answers."""
        try:
            await _ask(self.client.check_connection)
        except EngineUnavailableError as error:
            raise ConnectionError(error.message) from None

    async def _list(self, **filters: Any) -> list[str]:
        listing = self.client.list_workflows
        found = await _ask(listing, load_input=False, load_output=False, **filters)
        return [each.workflow_id for each in found]


def _execution(found: WorkflowStatus) -> Execution:
    # One that was started in place has been on no queue.
    queue = found.queue_name or (found.input["args"][0] if found.input else "")
    if found.status != "PENDING":
        return Execution(queue, ENDINGS.get(found.status))
    retrying = (found.attributes or {}).get("retrying")
    activities = (PendingActivity(**retrying),) if retrying else ()
    return Execution(queue, activities=activities, worker=f"{found.executor_id}@{queue}")


async def _ask(request: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await _answer(asyncio.wrap_future(_threads.submit(partial(request, *args, **kwargs))))


async def _answer(request: asyncio.Future[T]) -> T:
    try:
        async with asyncio.timeout(TIMEOUT):  # On Python 3.11, `wait_for` can lose a cancellation.
            return await request
    except (DBOSException, SQLAlchemyError, TimeoutError) as error:
        said = describe(cause_of(error))
        raise EngineUnavailableError(f"DBOS's database did not answer. {said}") from None
