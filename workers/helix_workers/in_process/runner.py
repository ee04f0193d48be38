"""Runs one host's workflows and activities as asyncio tasks."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from temporalio import workflow
from temporalio.exceptions import FailureError, TemporalError

from helix_activities import Activities, WorkerContext
from helix_activities.runtime.user_code import log_traceback
from helix_activities.temporal.wrapper import record_failure
from helix_temporal.core.activity_payloads import (
    TURN_WORKFLOW,
    Activity,
    ExpireInput,
    TurnInput,
    Wire,
)
from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.redaction import describe
from helix_temporal.core.session.records import Route
from helix_workers.in_process.activity_retries import carried, run_attempts
from helix_workflows import TurnWorkflow
from helix_workflows.scheduler import Job, current_scheduler

T = TypeVar("T")

TIMER_LOOK = 0.25
"""The most seconds between a timer's looks at the store's clock, which a test may move."""


class Runner:
    """What a worker is to Temporal. It serves the tools' task queues too."""

    def __init__(self, context: WorkerContext, workflows: Sequence[type]) -> None:
        self.context = context
        self.workflows: dict[str, Workflow] = {}
        """All that it has started, by id."""
        self.loops = dict(map(_named_loop, [TurnWorkflow, *workflows]))
        activities = Activities(context)
        self.activities: dict[str, Callable[[Wire], Awaitable[Wire]]] = {
            function.__name__: function for function in [*activities.all, activities.expire_call]
        }
        self._tasks: set[asyncio.Task[Any]] = set()
        self._context = contextvars.copy_context()
        for agent in context.agents.values():
            if agent.workflow and agent.workflow not in self.loops:
                raise HelixError(
                    f"Agent {agent.name!r} runs on the workflow {agent.workflow!r}. Pass its class "
                    "in workflows=.",
                    ErrorCode.FRAMEWORK_DEFINITION,
                )

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that, as on a worker, has none of its caller's context variables."""
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def stop(self) -> None:
        """End everything at once, as a worker with no grace period does."""
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # An activity's workflow may have ended without waiting for it.


class _ContinueAsNew(BaseException):
    def __init__(self, turn: TurnInput) -> None:
        self.turn = turn


class Workflow:
    """One workflow, and the `Scheduler` of its steps."""

    _task: asyncio.Task[None]

    def __init__(self, runner: Runner, workflow_id: str, task_queue: str) -> None:
        self.id = workflow_id
        self.task_queue = task_queue
        self.ended: str | None = None
        self._runner = runner
        self._on_wake: Callable[[], None] = lambda: None
        self._woken = asyncio.Event()
        runner.workflows[workflow_id] = self

    def start_turn(self, turn: TurnInput) -> None:
        """Be a run's workflow."""
        self._task = self._runner.spawn(self._run_turn(turn))

    def start_timer(self, at: float, expire: ExpireInput) -> None:
        """Be a deadline's workflow."""
        self._task = self._runner.spawn(self._run_timer(at, expire))

    def wake(self) -> None:
        """Deliver the signal."""
        self._on_wake()
        self._woken.set()

    def terminate(self) -> None:
        """End the workflow. Its activities go on until they find that they are fenced out."""
        self.ended = self.ended or "terminated"
        self._task.cancel()

    async def execute(self, job: Job) -> Wire:
        if self.ended:  # One lane of calls has failed the run, and this is another.
            raise asyncio.CancelledError
        function = self._runner.activities[job.name]
        attempts = run_attempts(function, job, self.id, self.task_queue, lambda: not self.ended)
        task = self._runner.spawn(attempts)
        await asyncio.wait([task])  # Unlike awaiting it, this passes no cancellation on.
        return task.result()

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        await self._runner.context.dispatcher.engine.start_turn(workflow_id, turn)

    def on_wake(self, handler: Callable[[], None]) -> None:
        self._on_wake = handler

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout.total_seconds()):
                while not condition():
                    self._woken.clear()
                    await self._woken.wait()

    def patched(self, gate: str) -> bool:
        return True

    def is_history_long(self) -> bool:
        return False

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        raise _ContinueAsNew(turn)

    async def _run_turn(self, turn: TurnInput) -> None:
        current_scheduler.set(self)
        while not self.ended:
            name = turn.route.workflow or TURN_WORKFLOW
            try:
                await self._runner.loops[name](carried(turn.to_wire()))
                self.ended = "completed"
            except _ContinueAsNew as fresh:
                turn = fresh.turn
            except FailureError:
                self.ended = "failed"
            except asyncio.CancelledError:
                raise
            except BaseException as error:  # Such as `pytest.fail` in a script.
                # Temporal would try the task again until the code was mended. A test has to end.
                log_traceback(f"The workflow {name!r} raised", error)
                await record_failure(self._runner.context, turn.fence, _broken(name, error).failure)
                self.ended = "failed"

    async def _run_timer(self, at: float, expire: ExpireInput) -> None:
        transactor = self._runner.context.store.transactor
        while (left := at - transactor.clock().timestamp()) > 0:
            await asyncio.sleep(min(left, TIMER_LOOK))
        await self.execute(Job(Activity.EXPIRE_CALL, expire.to_wire(), timedelta(minutes=1)))
        self.ended = "completed"


def _named_loop(kind: type) -> tuple[str | None, Callable[[Wire], Awaitable[Wire]]]:
    # The SDK has no public way to read what its decorators were given.
    definition = workflow._Definition.from_class(kind) if isinstance(kind, type) else None
    if definition is None:
        raise InvalidInputError(f"workflows= takes classes with @workflow.defn, not {kind!r}.")
    takes_input = hasattr(kind.__init__, "__temporal_workflow_init")  # type: ignore[misc]
    run = definition.run_fn
    return definition.name, lambda wire: run(kind(wire) if takes_input else kind(), wire)


def _broken(name: str, error: BaseException) -> HelixError:
    if isinstance(error, TemporalError):
        return HelixError(
            f"The workflow {name!r} calls on Temporal itself, which the in-process runner lacks. "
            f"Test it with `local`. {describe(error)}",
            ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
        )
    return HelixError(
        f"The workflow {name!r} raised. {describe(error)}", ErrorCode.FRAMEWORK_DEFINITION
    )
