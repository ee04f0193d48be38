"""Runs one worker's workflows and activities as asyncio tasks.

It keeps no history. The store has all that a run needs to go on, so a workflow that is lost with
its process is simply started again.
"""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, NoReturn, TypeAlias, TypeVar

from helix_activities import WorkerContext
from helix_activities.activities import record_failure
from helix_activities.runtime.activity_context import (
    ActivityContext,
    ActivityFailedError,
    RetryLaterError,
)
from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.activity_payloads import (
    TURN_WORKFLOW,
    Activity,
    DueInput,
    ExpireInput,
    TurnInput,
    Wire,
)
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.core.redaction import describe
from helix_temporal.core.session.records import DEFAULT_PRIORITY, Route
from helix_temporal.engine.protocol import Execution, PendingActivity
from helix_workers.in_process.activity_retries import (
    real_pause,
    run_attempt,
    skipped_pause,
    through_json,
)
from helix_workers.in_process.slots import Place, Slots
from helix_workflows.scheduler import Job, current_scheduler
from helix_workflows.turn import drive_turn

T = TypeVar("T")

TurnBody: TypeAlias = Callable[[Wire], Awaitable[Wire]]
"""The workflow of a loop of the application's own."""

CLOCK_CHECK = 5.0
"""The most seconds between a sleeper's looks at the store's clock, which can jump."""
TEST_CLOCK_CHECK = 0.25

TIMER_SLOTS = 100
"""Timers have slots of their own, so that a deadline holds however busy the worker is."""

REMEMBERED = 1024
"""How many ended workflows keep their ids.

An older id can start again, and that does no harm. A turn's first step finds that its fence is no
longer live, and a timer finds that nothing waits for it.
"""


class Runner:
    """The tasks of one worker. It serves the tools' task queues too."""

    def __init__(
        self,
        worker: WorkerContext,
        own_loops: Mapping[str, TurnBody],
        concurrency: float = math.inf,
    ) -> None:
        self.worker = worker
        self.workflows: dict[str, Workflow] = {}
        """Those that are running, by id."""
        self.ended: dict[str, Execution] = {}
        """The latest to end, oldest first."""
        self.own_loops = own_loops
        self.slots = Slots(concurrency)
        self.is_stopping = False
        self._timer_slots = Slots(TIMER_SLOTS)
        self._pause = skipped_pause if worker.skips_backoff else real_pause
        self._clock_check = TEST_CLOCK_CHECK if worker.skips_backoff else CLOCK_CHECK
        self._tasks: set[asyncio.Task[Any]] = set()
        self._context = contextvars.copy_context()
        for agent in worker.agents.values():
            if agent.workflow and agent.workflow not in own_loops:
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

    def retire(self, workflow: "Workflow", how: str | None) -> None:
        """Let go of a workflow, and remember for a while `how` it ended, if it did."""
        del self.workflows[workflow.id]
        if how:
            self.ended[workflow.id] = Execution(workflow.task_queue, how)
        if len(self.ended) > REMEMBERED:
            del self.ended[next(iter(self.ended))]

    async def run_attempts(self, job: Job, workflow: "Workflow") -> Wire:
        """Try until an attempt succeeds, fails for good, or has no workflow left to report to."""
        slots = self._timer_slots if job.name is Activity.EXPIRE_CALL else self.slots
        for number in count(1):
            await slots.acquire(workflow.place)
            if workflow.is_over or self.is_stopping:
                slots.release()
                break
            context = ActivityContext(number, lambda: self.is_stopping)
            work = partial(run_attempt, self.worker, job, context)
            attempt = self._context.run(self.worker.activities.start, object(), work)
            attempt.add_done_callback(lambda _: slots.release())
            await asyncio.wait([attempt])  # Unlike awaiting it, this passes no cancellation on.
            if self.is_stopping and attempt.cancelled():  # A lane can outlast its workflow's task.
                break
            try:
                return attempt.result()
            except RetryLaterError as error:
                asked, why = error.delay, error.failure.message
            except ActivityFailedError:
                raise
            except (Exception, asyncio.CancelledError) as error:
                log_traceback(f"The activity {job.name} failed", error)
                asked, why = None, describe(error)
            workflow.retrying[id(job)] = PendingActivity(str(id(job)), job.name, number + 1, why)
            await self.spawn(self.sleep_until(self.now() + self._pause(job, number, asked)))
        raise asyncio.CancelledError

    async def sleep_until(self, at: float) -> None:
        """Wait for a time on the store's clock."""
        await asyncio.sleep(0)
        while (left := at - self.now()) > 0:
            await asyncio.sleep(min(left, self._clock_check))

    async def stop(self, grace: float = 0) -> None:
        """End the workflows, whose runs stay in the store. Attempts get `grace` seconds to end."""
        self.is_stopping = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        await self.worker.activities.close(grace)

    def now(self) -> float:
        """The store's time, in seconds since 1970."""
        return self.worker.store.transactor.clock().timestamp()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # An activity's workflow may have ended without waiting for it.


@dataclass(eq=False)
class _Exit(BaseException):
    """Leaves a workflow's code: to continue as new with `turn`, or else as failed."""

    turn: TurnInput | None = None


class Workflow:
    """One workflow, and the `Scheduler` of its steps."""

    _task: asyncio.Task[None]

    def __init__(self, runner: Runner, workflow_id: str, task_queue: str) -> None:
        self.id = workflow_id
        self.task_queue = task_queue
        self.place = Place()
        self.is_over = False
        self.jobs = 0
        """How many activities it is waiting for."""
        self.retrying: dict[int, PendingActivity] = {}
        """Those of them that have had an attempt fail."""
        self.runner = runner
        self._on_wake: Callable[[], None] = lambda: None
        self._woken = asyncio.Event()
        runner.workflows[workflow_id] = self

    def start_turn(self, turn: TurnInput) -> None:
        """Be a run's workflow."""
        self.place = Place(turn.route.priority or DEFAULT_PRIORITY, turn.fairness_key)
        self._task = self.runner.spawn(self._run_turn(turn))

    def start_timer(self, at: float, expire: ExpireInput | DueInput) -> None:
        """Be a deadline's workflow."""
        self._task = self.runner.spawn(self._run_timer(at, expire))

    def wake(self) -> None:
        """Deliver the signal."""
        self._on_wake()
        self._woken.set()

    def terminate(self) -> None:
        """End the workflow. Its activities go on until they find that they are fenced out."""
        self._end("terminated")
        self._task.cancel()

    async def execute(self, job: Job) -> Wire:
        if self.is_over or self.runner.is_stopping:  # Another lane of calls may have ended it.
            raise asyncio.CancelledError
        self.jobs += 1
        try:
            return await self.runner.run_attempts(job, self)
        finally:
            self.jobs -= 1
            self.retrying.pop(id(job), None)

    def failure_of(self, error: Exception) -> Failure | None:
        return error.failure if isinstance(error, ActivityFailedError) else None

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        turn = turn.model_copy(update={"fairness_key": self.place.fairness_key})
        await self.runner.worker.dispatcher.engine.start_turn(workflow_id, turn)

    def on_wake(self, handler: Callable[[], None]) -> None:
        self._on_wake = handler

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout.total_seconds()):
                while not condition():
                    self._woken.clear()
                    await self._woken.wait()

    def patched(self, patch: str) -> bool:
        return True

    def is_history_long(self) -> bool:
        return False

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        raise _Exit(turn)

    def fail(self, failure: Failure) -> NoReturn:
        raise _Exit

    def _end(self, how: str | None) -> None:
        if not self.is_over:
            self.is_over = True
            self.runner.retire(self, how)

    async def _run_turn(self, turn: TurnInput) -> None:
        current_scheduler.set(self)
        while turn.route.task_queue == self.task_queue:
            if not (following := await self._run_history(turn)):
                return
            turn = following
        self._end(None)  # It goes on under the same id, with another version's code.
        await self.launch(self.id, turn)

    async def _run_history(self, turn: TurnInput) -> TurnInput | None:
        """Run the workflow's code once. Gives what it continues as new with, if it does."""
        name = turn.route.workflow
        try:
            body = self.runner.own_loops[name] if name else partial(drive_turn, self)
            await body(through_json(turn.to_wire()))
            self._end("completed")
        except _Exit as left:
            if left.turn:
                return left.turn
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Such as `pytest.fail` in a script.
            # Temporal would retry until the code was mended. Here the run fails.
            log_traceback(what := f"The workflow {name or TURN_WORKFLOW!r} raised", error)
            broken = HelixError(f"{what}. {describe(error)}", ErrorCode.FRAMEWORK_DEFINITION)
            failure = (error if isinstance(error, HelixError) else broken).failure
            await record_failure(self.runner.worker, turn.fence, failure)
        self._end("failed")
        return None

    async def _run_timer(self, at: float, expire: ExpireInput | DueInput) -> None:
        await self.runner.sleep_until(at)
        await self.execute(Job(Activity.EXPIRE_CALL, expire.to_wire(), timedelta(minutes=1)))
        self._end("completed")
