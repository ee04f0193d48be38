"""Schedules a run's activities: where each goes, in what order, and with which timeouts."""

import asyncio
import json
from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutError, TimeoutType

from helix_temporal.core.payloads import (
    LOCAL_RETRY_THRESHOLD,
    Activity,
    CallsInput,
    CallsResult,
    Gates,
    Payload,
    PendingToolCall,
    QueueResult,
    StepInput,
    StepResult,
    Wire,
    lanes_of,
)
from helix_temporal.core.records import Fence, Route, RunStatus

UNBOUNDED = timedelta(days=365)
"""Heartbeats find a dead worker, and an activity enforces its tool's timeout itself."""

RETRIES = RetryPolicy(
    initial_interval=timedelta(milliseconds=100), maximum_interval=timedelta(seconds=5)
)
"""Attempts are counted in the store. Temporal can't tell which of its own reached a provider."""

# Counted here, since Temporal's own figures stand still while local activities run.
MAX_ACTIVITIES = 300
MAX_PAYLOAD_BYTES = 1024 * 1024


class Steps:
    """The steps of one run, within one workflow history."""

    def __init__(self, fence: Fence, route: Route, gates: Gates) -> None:
        self._gates = gates
        self._fence = fence
        self._route = route
        self._activities = 0
        self._payload_bytes = 0

    @property
    def history_is_long(self) -> bool:
        """Whether it is time to continue as new."""
        return (
            self._activities >= MAX_ACTIVITIES
            or self._payload_bytes >= MAX_PAYLOAD_BYTES
            or workflow.info().is_continue_as_new_suggested()
        )

    async def run_llm_step(self, number: int) -> StepResult:
        """Get the reply of step `number`."""
        request = StepInput(fence=self._fence, step=number, gates=self._gates)
        wire = await self._execute(Activity.RUN_LLM_STEP, request, local=self._route.local)
        return StepResult.from_wire(wire)

    async def run_calls(self, calls: Sequence[PendingToolCall]) -> RunStatus:
        """Run calls in parallel, and those that take the state in order."""
        # Beside a local activity, ordinary ones would not be sent off until it had ended.
        if all(call.placement.local for call in calls):
            return await self._locally(calls)
        lanes = map(self._in_order, lanes_of(calls))
        return CallsResult.of(await asyncio.gather(*lanes)).status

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
            except ActivityError as error:
                cause = error.cause
                if not (
                    isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START
                ):
                    raise
            queue = QueueResult.from_wire(await self._execute(Activity.CHECK_TOOL_QUEUE, request))
            if not queue.keep_waiting:
                return queue.status

    async def _execute(
        self,
        name: Activity,
        request: Payload,
        *,
        local: bool = False,
        task_queue: str | None = None,
    ) -> Wire:
        wire, route = request.to_wire(), self._route
        if local:
            result = await workflow.execute_local_activity(
                name.value,
                wire,
                start_to_close_timeout=UNBOUNDED,
                retry_policy=RETRIES,
                local_retry_threshold=timedelta(seconds=LOCAL_RETRY_THRESHOLD),
            )
        else:
            result = await workflow.execute_activity(
                name.value,
                wire,
                task_queue=task_queue,
                start_to_close_timeout=UNBOUNDED,
                schedule_to_start_timeout=(
                    timedelta(seconds=route.queue_timeout) if task_queue else None
                ),
                heartbeat_timeout=timedelta(seconds=route.heartbeat_timeout),
                retry_policy=RETRIES,
            )
        self._activities += 1
        self._payload_bytes += len(json.dumps([wire, result]))
        return result
