"""The `Engine` protocol, on the operations of Helix's Worker."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.core.activity_payloads import DueInput, ExpireInput, TurnInput
from helix_temporal.core.errors import HelixError
from helix_temporal.core.ids import workflow_family
from helix_temporal.engine.cloudflare.commands import Announcement, Start, Status
from helix_temporal.engine.protocol import (
    EngineUnavailableError,
    Execution,
    PendingActivity,
    QueueUser,
    StartRefusedError,
)

TIMEOUT = 10.0


class CloudflareEngine:
    """An `Engine`. It connects on first use.

    A refusal of its arguments raises an `EngineUnavailableError` that isn't retryable.
    """

    def __init__(self, url: str) -> None:
        self.client = WorkerClient(url, EngineUnavailableError)

    async def aclose(self) -> None:
        """Drop the connections."""
        await self.client.close()

    async def start_turn(self, workflow_id: str, turn: TurnInput) -> bool:
        wire = json.dumps(turn.to_wire())
        start = Start(id=workflow_id, kind="turn", queue=turn.route.task_queue, input=wire)
        try:
            return await self.start(start)
        except EngineUnavailableError as error:
            if error.retryable:
                raise
            # A reconciler tries again: a new token or deploy of the Worker must not fail the run.
            raise StartRefusedError(error.message, retryable=True) from None

    async def start_timer(
        self, workflow_id: str, task_queue: str, at: float, expire: ExpireInput | DueInput
    ) -> None:
        wire = json.dumps(expire.to_wire())
        await self.start(Start(id=workflow_id, kind="timer", queue=task_queue, input=wire, at=at))

    async def start(self, start: Start) -> bool:
        """Start a workflow of any kind. False if its id has been used."""
        return bool(await self._ask("start", **start.model_dump()))

    async def wake(self, workflow_id: str) -> None:
        with suppress(EngineUnavailableError):
            await self._ask("wake", id=workflow_id)

    async def terminate(self, workflow_id: str, reason: str) -> None:
        with suppress(EngineUnavailableError):
            await self._ask("terminate", id=workflow_id)

    async def delete(self, workflow_ids: Sequence[str]) -> int:
        count = 0
        for member in {workflow_family(each): each for each in workflow_ids}.values():
            has_more = True
            while has_more:
                page = await self._ask("delete_family", id=member)
                count, has_more = count + page["count"], page["has_more"]
        return count

    async def describe(self, workflow_id: str) -> Execution | None:
        if (found := await self.status(workflow_id)) is None:
            return None
        activities = tuple(
            PendingActivity(each.name, each.name, each.attempt, each.last_error)
            for each in filter(None, [found.retrying])
        )
        return Execution(found.queue, found.ended, activities=activities, worker=found.worker)

    async def status(self, workflow_id: str) -> Status | None:
        """The Worker's own record of a workflow. It keeps one for three days after the end."""
        found = await self._ask("status", id=workflow_id)
        return Status.model_validate(found) if found else None

    async def retry_activity(self, workflow_id: str, activity_id: str) -> None:
        """Drop the call to the worker that `activity_id` names, and make it to another."""
        with suppress(EngineUnavailableError):
            await self._ask("take_from", id=workflow_id, worker=activity_id)

    async def backlog(self, task_queue: str) -> int:
        """How many workflows have found no worker. Those that wait for a slot don't count."""
        return int(await self._ask("backlog", queue=task_queue))

    async def users_of(self, task_queues: Sequence[str]) -> list[QueueUser]:
        return []  # It runs no workflows but those of runs, their calls and their timers.

    async def announce(self, announcement: Announcement) -> str | None:
        """Tell the drivers where a worker is, or that it has left. Gives its URL's problem."""
        problem: str | None = await self._ask("announce", **announcement.model_dump())
        return problem

    async def driver(self) -> str:
        """What drives new workflows, by the Worker's `HELIX_DRIVER`: `workflow` or `alarm`."""
        return str(await self._ask("driver"))

    async def ping(self) -> None:
        """Raise `ConnectionError` unless the Worker answers."""
        try:
            await self.driver()
        except EngineUnavailableError as error:
            raise ConnectionError(error.message) from None

    async def _ask(self, operation: str, **args: object) -> Any:
        try:
            return await self.client.call(f"engine/{operation}", args, timeout=TIMEOUT)
        except EngineUnavailableError:
            raise
        except HelixError as error:
            raise EngineUnavailableError(error.message, error.code, retryable=False) from None
