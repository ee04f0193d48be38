"""Schedules a run's activities: where each goes, in what order, and with which timeouts."""

import asyncio
import json
from collections.abc import Sequence
from datetime import timedelta

from helix_temporal.core.activity_payloads import (
    Activity,
    CallsInput,
    CallsResult,
    Payload,
    PendingToolCall,
    QueueResult,
    StepInput,
    StepResult,
    TurnInput,
    Wire,
    lanes_of,
)
from helix_temporal.core.planner import StepPlan
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.records import Launch, RunStatus
from helix_workflows.patches import AWAIT_CHILDREN, QUEUE_WAIT, applied_patches
from helix_workflows.scheduler import Job, QueueTimeoutError, Scheduler

UNBOUNDED = timedelta(days=365)
"""Leases find a dead worker, and an activity enforces its tool's timeout itself."""

BACKOFF = (timedelta(milliseconds=100), timedelta(seconds=5))
"""Retries are unlimited here. The store counts them, since only it knows which got anywhere."""

WAKE_TIMEOUT = timedelta(minutes=10)
"""Ends the workflow of a run whose last wake signal was lost. The reconciler wakes a live one."""

# Counted here, since the engine's own figures stand still while local activities run.
MAX_ACTIVITIES = 300
MAX_PAYLOAD_BYTES = 1024 * 1024
UNCOUNTED = ("skipped", "begun")
"""The first release sends neither, and a history must continue as new at the same step on both."""


class Steps:
    """The steps of one run, within one workflow history."""

    def __init__(self, turn: TurnInput, scheduler: Scheduler) -> None:
        self.gates = applied_patches(scheduler)
        self._turn = turn
        self._fence = turn.fence
        self._activities = 0
        self._payload_bytes = 0
        self._is_woken = False
        self._unplanned: tuple[str, ...] = ()
        self._owes_wait = False
        self._scheduler = scheduler
        self._scheduler.on_wake(self._wake)

    async def run_llm_step(self) -> StepResult:
        """Get the next reply. While a step is open, get what is left of its calls instead.

        A call of the last result that no plan had is answered `not_executed`. A child has started
        already, so it is waited for all the same.
        """
        if self._owes_wait and self._scheduler.patched(AWAIT_CHILDREN):
            await self._await_children()
        while (step := await self._ask_for_step()).throttled_for is not None:
            await self._await_turn(step.throttled_for)
        self._turn = replace(self._turn, step=step.next_step, begun=step.begun)
        self._unplanned = tuple(call.call_id for call in step.calls)
        self._owes_wait = bool(step.awaited) and step.status is RunStatus.RUNNING
        if route := step.moves_to:
            self._scheduler.continue_as_new(replace(self._turn, route=route), route)
        if step.launches:
            await asyncio.gather(*map(self._launch, step.launches))
        return step

    async def run_calls(self, plan: StepPlan) -> RunStatus:
        """Run a plan's calls, wait for its children, and run its finish tool. Gives the status."""
        planned = {c.call_id for c in (*plan.pending_tool_calls, plan.finish_tool_call) if c}
        self._unplanned = tuple(each for each in self._unplanned if each not in planned)
        status = await self._together(plan.pending_tool_calls)
        if status is RunStatus.RUNNING and plan.pending_sub_agent_calls:
            await self._await_children()
        if status is RunStatus.RUNNING and plan.finish_tool_call:
            return await self._together([plan.finish_tool_call])
        return status

    def continue_as_new_if_long(self) -> None:
        """Between two steps, leave a history that has grown long for a fresh one."""
        if (
            self._activities >= MAX_ACTIVITIES
            or self._payload_bytes >= MAX_PAYLOAD_BYTES
            or self._scheduler.is_history_long()
        ):
            self._scheduler.continue_as_new(self._turn)

    def _wake(self) -> None:
        self._is_woken = True

    async def _ask_for_step(self) -> StepResult:
        self._is_woken = False
        request = StepInput(
            fence=self._fence,
            step=self._turn.step,
            gates=self.gates,
            task_queue=self._turn.route.task_queue,
            moved_for=self._turn.route.moved_for,
            skipped=self._unplanned,
            begun=self._turn.begun,
        )
        wire = await self._execute(Activity.RUN_LLM_STEP, request, local=self._turn.route.local)
        return StepResult.from_wire(wire)

    async def _await_turn(self, seconds: float) -> None:
        """Wait for a rate limit. It needs no patch, since no earlier history has such a result."""
        self._unplanned = ()
        if not self._turn.route.workflow:  # An application's own loop may have state to keep.
            self.continue_as_new_if_long()
        if seconds > 0:
            await self._scheduler.wait_until(lambda: self._is_woken, timedelta(seconds=seconds))

    async def _launch(self, launch: Launch) -> None:
        self._activities += 2
        turn = TurnInput(fence=launch.fence, route=launch.route, step=0)
        await self._scheduler.launch(launch.workflow_id, turn)

    async def _await_children(self) -> None:
        """A child's last commit gives the call its result, and is followed by a wake signal."""
        self._owes_wait = False
        await self._scheduler.wait_until(lambda: self._is_woken, WAKE_TIMEOUT)

    async def _together(self, calls: Sequence[PendingToolCall]) -> RunStatus:
        # Beside a local activity, ordinary ones would not be sent off until it had ended.
        if calls and all(call.placement.local for call in calls):
            return await self._locally(calls)
        return CallsResult.of(await asyncio.gather(*map(self._in_order, lanes_of(calls)))).status

    async def _locally(self, calls: Sequence[PendingToolCall]) -> RunStatus:
        request = CallsInput(fence=self._fence, calls=tuple(calls))
        wire = await self._execute(Activity.RUN_LOCAL_TOOL_CALLS, request, local=True)
        return CallsResult.from_wire(wire).status

    async def _in_order(self, calls: Sequence[PendingToolCall]) -> RunStatus:
        for call in calls:
            if (status := await self._run_call(call)) is not RunStatus.RUNNING:
                return status
        return RunStatus.RUNNING

    async def _run_call(self, call: PendingToolCall) -> RunStatus:
        request = CallsInput(fence=self._fence, calls=(call,))
        while True:
            try:
                wire = await self._execute(
                    Activity.RUN_TOOL_CALL, request, task_queue=call.placement.task_queue
                )
                return CallsResult.from_wire(wire).status
            except QueueTimeoutError:
                wire = await self._execute(Activity.CHECK_TOOL_QUEUE, request)
            queue = QueueResult.from_wire(wire)
            if not queue.keep_waiting:
                return queue.status
            if self._scheduler.patched(QUEUE_WAIT):
                return await self._await_busy_queue(request, call.placement.task_queue)

    async def _await_busy_queue(self, request: CallsInput, task_queue: str | None) -> RunStatus:
        """Queue the call with no timeout, beside an activity that ends if the workers all leave."""
        run = asyncio.create_task(
            self._execute(Activity.RUN_TOOL_CALL, request, task_queue=task_queue, times_out=False)
        )
        watch = asyncio.create_task(self._execute(Activity.WATCH_TOOL_QUEUE, request))
        await asyncio.wait([run, watch], return_when=asyncio.FIRST_COMPLETED)
        first, other = (run, watch) if run.done() else (watch, run)
        other.cancel()
        await asyncio.gather(other, return_exceptions=True)
        return CallsResult.from_wire(first.result()).status

    async def _execute(
        self,
        name: Activity,
        request: Payload,
        *,
        local: bool = False,
        task_queue: str | None = None,
        times_out: bool = True,
    ) -> Wire:
        wire, route = request.to_wire(), self._turn.route
        job = Job(
            name,
            wire,
            timeout=UNBOUNDED,
            backoff=BACKOFF,
            local=local,
            task_queue=task_queue,
            queue_timeout=timedelta(seconds=route.queue_timeout)
            if task_queue and times_out
            else None,
            heartbeat_timeout=timedelta(seconds=route.heartbeat_timeout),
        )
        result = await self._scheduler.execute(job)
        self._activities += 1
        counted = {name: value for name, value in wire.items() if name not in UNCOUNTED}
        self._payload_bytes += len(json.dumps([counted, result]))
        return result
