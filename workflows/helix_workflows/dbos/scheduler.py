"""Gives a workflow's commands to DBOS. Each activity is a step, whose result DBOS records.

DBOS numbers steps as they are asked for, so a replay must ask in the same order. It does, though
lanes of calls run at once: their first steps are asked for in the lanes' order, and only the serial
lane has more. That is why a step does all of its own waiting, for a retry or for a task queue.
"""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn, Protocol

from dbos import DBOS

from helix_temporal.core.activity_payloads import WAKE_SIGNAL, Activity, TurnInput, Wire
from helix_temporal.core.errors import Failure
from helix_temporal.core.session.records import Route
from helix_workflows import patches
from helix_workflows.dbos.new_step import run_new_step
from helix_workflows.outcomes import JobFailedError, from_record, to_record
from helix_workflows.scheduler import Job
from helix_workflows.turn import drive_turn


class Host(Protocol):
    """The worker that does a workflow's I/O. Each method may raise `HandOver`."""

    task_queue: str

    async def run_job(self, workflow_id: str, step: int, job: Job) -> Wire | Failure:
        """Run an activity until it succeeds or fails for good."""

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        """Start a child's run, unless it has been started already."""

    async def until_stopping(self, waiting: Coroutine[Any, Any, None]) -> None:
        """Wait for as long as the worker stays."""


@dataclass(eq=False)
class HandOver(BaseException):
    """The workflow has to go on with another worker of a task queue. DBOS records nothing of it."""

    task_queue: str


@dataclass(eq=False)
class RunFailedError(Exception):
    """Ends a workflow as failed. DBOS records it, so it has the failure's code and no text."""

    code: str


@dataclass(eq=False)
class _Continue(BaseException):
    turn: TurnInput


class DbosScheduler:
    """A `Scheduler`. DBOS records these steps, so a change to them needs a patch.

    `task_queue` is the one that the workflow began on. It may have moved to `host`'s since.
    """

    def __init__(self, task_queue: str, host: Host) -> None:
        self._id = DBOS.workflow_id or ""
        self._task_queue = task_queue
        self._host = host
        self._patches: tuple[str, ...] = ()
        self._on_wake: Callable[[], None] = lambda: None
        self._may_replay = True

    async def run_turn(self, wire: Wire) -> Wire:
        """Be a run's workflow."""
        self._patches = await _patches_of_workflow()
        while True:
            try:
                return await drive_turn(self, wire)
            except _Continue as continued:
                wire = continued.turn.to_wire()

    async def execute(self, job: Job) -> Wire:
        if job.name is Activity.FAIL_RUN:  # As a step, it would race other lanes for its number.
            return await self._host.run_job(self._id, 0, job)
        failure: Failure | None = None

        async def run() -> Wire:
            nonlocal failure
            outcome = await self._host.run_job(self._id, DBOS.step_id or 0, job)
            failure = outcome if isinstance(outcome, Failure) else None
            return to_record(outcome)

        result = from_record(await self._step(job.name.value, run), job)
        if isinstance(result, Failure):
            raise JobFailedError(failure or result)
        return result

    def failure_of(self, error: Exception) -> Failure | None:
        return error.failure if isinstance(error, JobFailedError) else None

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        await self._step("launch", partial(self._host.launch, workflow_id, turn))

    def on_wake(self, handler: Callable[[], None]) -> None:
        self._on_wake = handler

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        """DBOS keeps a signal until it is received, so one from before the last step counts too."""

        async def receive() -> None:
            while not condition() and await DBOS.recv_async(WAKE_SIGNAL, timeout.total_seconds()):
                self._on_wake()

        await self._host.until_stopping(receive())

    def patched(self, patch: str) -> bool:
        return patch in self._patches

    def is_history_long(self) -> bool:
        return False

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        """DBOS has no limit on a workflow's steps, so the same workflow goes on."""
        if moves_to:
            self._task_queue = moves_to.task_queue
        raise _Continue(turn)

    def fail(self, failure: Failure) -> NoReturn:
        raise RunFailedError(failure.code.value)

    async def _step(self, name: str, work: Callable[[], Awaitable[Wire]]) -> Wire:
        async def unless_recorded() -> Wire:
            if self._task_queue != self._host.task_queue:  # The run has migrated.
                raise HandOver(self._task_queue)
            result = await work()
            if name == Activity.RUN_LLM_STEP:  # It runs alone, so no later step has been recorded.
                self._may_replay = False
            return result

        if not self._may_replay:
            return await run_new_step(name, unless_recorded)
        return await DBOS.run_step_async({"name": name}, unless_recorded)


async def _patches_of_workflow() -> tuple[str, ...]:
    """A workflow has a marker for the newest patch of its time, and so has all before that."""
    known = patches.SINCE_DBOS
    while known and not await DBOS.patch_async(known[-1]):
        known = known[:-1]
    return patches.BEFORE_DBOS + known
