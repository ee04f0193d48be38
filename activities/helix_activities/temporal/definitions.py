"""The activities, as Temporal registers them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import activity

from helix_activities.model_step.activity import run_llm_step
from helix_activities.run_agent import run_agent
from helix_activities.runtime.worker_context import WorkerContext
from helix_activities.temporal.wrapper import application_error, record_failure, serve
from helix_activities.tool_call.activity import check_tool_queue, expire_call, run_calls
from helix_temporal.core.activity_payloads import (
    Activity,
    AgentInput,
    AgentResult,
    CallsInput,
    ExpireInput,
    FailInput,
    StepInput,
    Wire,
    unpack,
)
from helix_temporal.core.errors import ErrorCode, HelixError

LONGEST_LOOK = 30.0
"""The most seconds between two looks at a turn that waits for a person."""


class Activities:
    """Each is idempotent against the store, so Temporal may run it any number of times."""

    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker

    @property
    def all(self) -> list[Callable[..., Any]]:
        """What a version's task queue needs."""
        return [
            self.run_llm_step,
            self.run_tool_call,
            self.run_local_tool_calls,
            self.check_tool_queue,
            self.fail_run,
            self.run_agent,
        ]

    @activity.defn(name=Activity.RUN_LLM_STEP.value)
    async def run_llm_step(self, wire: Wire) -> Wire:
        """Get the model's next reply."""
        return await serve(self._worker, StepInput, wire, run_llm_step)

    @activity.defn(name=Activity.RUN_TOOL_CALL.value)
    async def run_tool_call(self, wire: Wire) -> Wire:
        """Run one call."""
        return await serve(self._worker, CallsInput, wire, run_calls)

    @activity.defn(name=Activity.RUN_LOCAL_TOOL_CALLS.value)
    async def run_local_tool_calls(self, wire: Wire) -> Wire:
        """Run a step's local calls as one: concurrent local activities can replay out of order."""
        return await serve(self._worker, CallsInput, wire, run_calls)

    @activity.defn(name=Activity.CHECK_TOOL_QUEUE.value)
    async def check_tool_queue(self, wire: Wire) -> Wire:
        """Decide what becomes of a call that no worker has picked up."""
        return await serve(self._worker, CallsInput, wire, check_tool_queue)

    @activity.defn(name=Activity.FAIL_RUN.value)
    async def fail_run(self, wire: Wire) -> None:
        """Record a failure that only the workflow has seen."""
        request = FailInput.model_validate(unpack(wire))
        await record_failure(self._worker, request.fence, request.failure)

    @activity.defn(name=Activity.EXPIRE_CALL.value)
    async def expire_call(self, wire: Wire) -> None:
        """Time a call out. If this release can't, the reconciler of one that can will."""
        with suppress(HelixError):
            await expire_call(self._worker, ExpireInput.from_wire(wire))

    @activity.defn(name=Activity.RUN_AGENT.value)
    async def run_agent(self, wire: Wire) -> Wire:
        """Run a turn. While it goes on, the attempt ends and Temporal makes another."""
        try:
            outcome = await run_agent(self._worker, AgentInput.from_wire(wire))
        except HelixError as error:
            raise application_error(error.failure, retry=error.retryable) from None
        if isinstance(outcome, AgentResult):
            return outcome.to_wire()
        waiting = HelixError(f"The session is {outcome.status}.", ErrorCode.STATE_ALREADY_RUNNING)
        delay = 0.1 if outcome.is_executing else min(activity.info().attempt / 2, LONGEST_LOOK)
        raise application_error(waiting.failure, retry=True, delay=delay)
