"""Takes a run one stretch further for its driver, by replaying the loop from a cursor.

A stretch ends where the loop needs the driver: to start children, to wait, or to store a new cursor
after a step. The loop then continues as new, so a cursor never has more than one step's outcomes.
A stretch that is cut short is made again from its cursor, and its activities find their outcomes
in the store.

Outcomes are kept under a hash of their job, not by position. So lanes may end in any order,
and a release that gives other commands runs them afresh. That is why every patch is always on.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Protocol

from pydantic import Field

from helix_temporal.core.activity_payloads import Activity, StepResult, TurnInput, Wire
from helix_temporal.core.errors import Failure
from helix_temporal.core.ids import short_hash
from helix_temporal.core.serialization import Frozen, replace
from helix_temporal.core.session.records import Route
from helix_temporal.engine.cloudflare.commands import (
    HOLD,
    Answer,
    Call,
    End,
    Run,
    Sleep,
    Start,
    Wait,
)
from helix_workflows.outcomes import JobFailedError, to_record
from helix_workflows.scheduler import Job
from helix_workflows.turn import drive_turn

MOST_THROTTLES = 8
"""How many refusals by a rate limit a cursor holds before the loop continues as new."""


class Host(Protocol):
    """The worker that does a stretch's I/O."""

    async def run_job(
        self, job: Job, first_attempt: int, before_pause: Callable[[float, int], None]
    ) -> Wire | Failure:
        """Run an activity here, until it succeeds or fails for good."""

    async def run_on_queue(self, job: Job, workflow_id: str) -> Wire | Failure:
        """Have the workers of a tool's task queue run it, as a workflow with this id."""


class Cursor(Frozen):
    """How far a run's workflow has come. It has ids, tool names and statuses, and no message."""

    turn: Wire
    """The `TurnInput` from which the loop is replayed."""
    continued: int = 0
    """How often the loop has continued as new."""
    outcomes: dict[str, Wire] = Field(default_factory=dict)
    waits: int = 0
    """How many of the loop's waits the driver has been given."""
    attempt: int = 1
    """The number of the next activity's next attempt."""


@dataclass(eq=False)
class _Leave(BaseException):
    """Ends the stretch with a command for the driver."""

    command: Run | Sleep | Wait | End


@dataclass(eq=False)
class _Continue(BaseException):
    turn: TurnInput


async def advance(call: Call, host: Host) -> Answer:
    """Run the stretch that follows a call's cursor."""
    if call.cursor:
        cursor = Cursor.model_validate(json.loads(call.cursor))
    else:
        cursor = Cursor(turn=json.loads(call.input))
    while True:
        scheduler = CloudflareScheduler(call, cursor, host)
        command, cursor = await scheduler.run()
        # One that has only come out of a wait has nothing to store, so it saves the driver a call.
        if scheduler.has_worked or command != Run():
            text = None if isinstance(command, End) else json.dumps(cursor.model_dump())
            return Answer(cursor=text, command=command, start=tuple(scheduler.starts))


class CloudflareScheduler:
    """A `Scheduler` for one replay of the loop."""

    def __init__(self, call: Call, cursor: Cursor, host: Host) -> None:
        self.starts: list[Start] = []
        self.has_worked = False
        self._call = call
        self._cursor = cursor
        self._host = host
        self._outcomes = dict(cursor.outcomes)
        self._attempt = cursor.attempt
        self._asked = Counter[str]()
        self._waits = 0
        self._is_throttled = False
        self._lanes: set[asyncio.Task[Any]] = set()
        """The tasks that wait for an activity."""

    async def run(self) -> tuple[Run | Sleep | Wait | End, Cursor]:
        """Go on until the driver is needed. Gives its command, and where to go on after that."""
        cursor = self._cursor
        try:
            await drive_turn(self, cursor.turn)
        except _Leave as leaving:
            waits = max(self._waits, cursor.waits)
            return leaving.command, replace(
                cursor, outcomes=self._outcomes, waits=waits, attempt=self._attempt
            )
        except _Continue as continued:
            queue = continued.turn.route.task_queue
            following = Cursor(turn=continued.turn.to_wire(), continued=cursor.continued + 1)
            return Run(queue=None if queue == self._call.queue else queue), following
        finally:
            for lane in self._lanes:
                lane.cancel()
        return End(), cursor

    async def execute(self, job: Job) -> Wire:
        if job.name is Activity.FAIL_RUN:
            return await self._run(job, "")
        digest = short_hash(json.dumps([job.name, job.wire], sort_keys=True))
        self._asked[digest] += 1
        if (key := f"{digest}-{self._asked[digest]}") in self._outcomes:
            result = self._outcomes[key]
        elif self.starts:  # The children are to run beside this job, not after it.
            raise _Leave(Run())
        else:
            result = self._outcomes[key] = to_record(await self._run(job, key))
        if job.name is Activity.RUN_LLM_STEP:
            step = StepResult.from_wire(result)
            self._is_throttled = step.throttled_for is not None
            if step.launches:  # The driver starts them before it stores the cursor.
                self._outcomes[key] = replace(step, launches=()).to_wire()
        return result

    def failure_of(self, error: Exception) -> Failure | None:
        return error.failure if isinstance(error, JobFailedError) else None

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        turn = replace(turn, fairness_key=TurnInput.from_wire(self._cursor.turn).fairness_key)
        queue, text = turn.route.task_queue, json.dumps(turn.to_wire())
        self.starts.append(Start(id=workflow_id, kind="turn", queue=queue, input=text))

    def on_wake(self, handler: Callable[[], None]) -> None:
        """The driver keeps the wake-ups, and any of them ends a wait."""

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        self._waits += 1
        if self._waits > self._cursor.waits:
            raise _Leave(Wait(seconds=timeout.total_seconds()))

    def patched(self, patch: str) -> bool:
        return True

    def is_history_long(self) -> bool:
        """After every step. A throttled run is asked before it waits, and must get to do so."""
        return not self._is_throttled or len(self._outcomes) >= MOST_THROTTLES

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        raise _Continue(turn)

    def fail(self, failure: Failure) -> NoReturn:
        raise _Leave(End(how="failed"))

    async def _run(self, job: Job, key: str) -> Wire:
        lane = asyncio.current_task()
        assert lane
        self.has_worked = True
        first_attempt, self._attempt = self._attempt, 1
        self._lanes.add(lane)
        try:
            if job.task_queue:
                workflow_id = f"{self._call.id}.call-{self._cursor.continued}-{key}"
                outcome = await self._host.run_on_queue(job, workflow_id)
            else:
                outcome = await self._host.run_job(job, first_attempt, self._sleep_if_long)
        finally:
            self._lanes.remove(lane)
        if isinstance(outcome, Failure):
            raise JobFailedError(outcome)
        return outcome

    def _sleep_if_long(self, seconds: float, next_attempt: int) -> None:
        """Leave a long wait for a retry to the driver, unless another lane has work to do."""
        if seconds > HOLD and len(self._lanes) == 1:
            self._attempt = next_attempt
            raise _Leave(Sleep(seconds=seconds))
