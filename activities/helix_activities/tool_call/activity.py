"""A tool call: commit its start, run its body, and stage its result with its changes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from uuid import uuid4

from pydantic import BaseModel

from helix_activities.runtime import tracing
from helix_activities.runtime.cancellation import StopWatcher
from helix_activities.runtime.user_code import Raised, log_traceback, run_user_code
from helix_activities.runtime.worker_context import WorkerContext
from helix_activities.tool_call.arguments import bind_call
from helix_activities.tool_call.events import Emitter
from helix_activities.tool_call.workspace import Outcome, in_workspace
from helix_temporal import Agent, OutcomeUnknownError, Tool, ToolContext, ToolError
from helix_temporal.core.activity_payloads import (
    CallsInput,
    CallsResult,
    ExpireInput,
    PendingToolCall,
    QueueResult,
    lanes_of,
)
from helix_temporal.core.errors import (
    HelixError,
    InvalidInputError,
    LimitExceededError,
    SessionNotFoundError,
)
from helix_temporal.core.ids import short_hash
from helix_temporal.core.messages import CallError, ToolResultPart
from helix_temporal.core.policy import Policy
from helix_temporal.core.redaction import redact
from helix_temporal.core.rules import tool_calls, waits
from helix_temporal.core.rules.step_results import unfinished_result
from helix_temporal.core.rules.tool_calls import StartedCall
from helix_temporal.core.session.head import Head
from helix_temporal.core.session.records import Fence, RunStatus
from helix_temporal.core.transaction.commit import StateChange, Transaction
from helix_temporal.definitions.attachments import result_of
from helix_temporal.json_values import to_data

T = TypeVar("T")

MAX_ERROR_LENGTH = 10_000


@dataclass(frozen=True)
class _Started(StartedCall):
    """A started call, with the application's objects for it."""

    agent: Agent
    loaded_state: BaseModel | None


@dataclass(frozen=True)
class EagerCalls:
    """Calls that were started in their reply's commit, for the same activity to run."""

    watcher: StopWatcher
    nonce: str = field(default_factory=lambda: uuid4().hex)
    started: Mapping[str, StartedCall | None] = field(default_factory=dict)

    def start(self, tx: Transaction, fence: Fence, call_ids: list[str], policy: Policy) -> Self:
        """Start these calls in `tx`."""
        started = {c: tool_calls.begin_call(tx, fence, c, self.nonce, policy) for c in call_ids}
        return replace(self, started=started)

    def found_in(self, head: Head) -> Self:
        """Recover the calls that it started in a commit whose acknowledgement was lost."""
        return replace(self, started={c.id: None for c in head.calls if c.nonce == self.nonce})


async def run_calls(
    worker: WorkerContext, request: CallsInput, eager: EagerCalls | None = None
) -> CallsResult:
    """Run calls side by side, and those that take the state one after another."""

    async def in_order(lane: Sequence[PendingToolCall]) -> list[RunStatus]:
        return [await _run_call(worker, request.fence, call.call_id, eager) for call in lane]

    if len(lanes := lanes_of(request.calls)) == 1:
        return CallsResult.of(await in_order(lanes[0]))
    tasks = [asyncio.create_task(in_order(lane)) for lane in lanes]
    try:
        statuses = [status for lane in await asyncio.gather(*tasks) for status in lane]
    finally:
        for task in tasks:
            task.cancel()
    return CallsResult.of(statuses)


async def check_tool_queue(worker: WorkerContext, request: CallsInput) -> QueueResult:
    """Answer a call `no_worker` if its queue has no workers. If they are busy, it waits on."""
    [call], fence = request.calls, request.fence
    queue = call.placement.task_queue or ""
    is_served = not await worker.store.deployments.is_abandoned(queue)
    cause = f"No worker serves the task queue {queue!r}."

    def give_up(tx: Transaction) -> None:
        if not is_served:
            tool_calls.give_up_call(tx, fence, call.call_id, CallError.NO_WORKER, cause)

    _, status = await _while_live(worker, fence, give_up)
    return QueueResult(keep_waiting=is_served and status is RunStatus.RUNNING, status=status)


async def expire_call(worker: WorkerContext, request: ExpireInput) -> None:
    """Time a call out, if this opening of it is still waiting."""

    def expire(tx: Transaction) -> None:
        if tx.session.incarnation == request.incarnation:
            waits.expire(tx, [request.opening])

    with suppress(SessionNotFoundError):
        await worker.commit(request.session_id, expire)


async def _run_call(
    worker: WorkerContext, fence: Fence, call_id: str, eager: EagerCalls | None
) -> RunStatus:
    nonce, begun = (eager.nonce, eager.started.get(call_id)) if eager else (uuid4().hex, None)
    with StopWatcher(worker, fence, eager.watcher if eager and begun else None) as watcher:
        if begun is None:
            begun, status = await _while_live(
                worker,
                fence,
                lambda tx: tool_calls.begin_call(tx, fence, call_id, nonce, worker.policy),
            )
            if begun is None:
                return status
        try:
            started = _prepare(worker, begun)
        except Exception:
            await _while_live(
                worker, fence, lambda tx: tool_calls.undo_start(tx, fence, call_id, nonce)
            )
            raise
        emitter, outcome = Emitter(worker.store, fence, call_id, nonce), None
        try:
            async with watcher.until_stopped(started.seconds_left):
                outcome = await _perform_with_files(worker, fence, started, emitter)
        finally:
            await emitter.close()

    def finish(tx: Transaction) -> None:
        if outcome:  # A call that was stopped has none.
            emitter.drain_into(tx)
            tool_calls.finish_call(tx, fence, nonce, *outcome)

    return (await _while_live(worker, fence, finish))[1]


def _prepare(worker: WorkerContext, begun: StartedCall) -> _Started:
    """Find the call's tool and load its state. That is the application's code, and may raise."""
    agent, placement = worker.agent(begun.session.agent), begun.call.placement
    if source := worker.resources.connections(agent).get(placement.source or ""):
        agent = agent.with_tools({placement.source or "": [source.tool(begun.part.name)]})
    tool, state = agent.toolbox.get(begun.part.name), None
    if placement.serial and agent.state_schema and tool and tool.signature.wants_state:
        state = agent.state_schema.load(begun.state)
    return _Started(**vars(begun), agent=agent, loaded_state=state)


async def _perform_with_files(
    worker: WorkerContext, fence: Fence, started: _Started, emitter: Emitter
) -> Outcome:
    perform = partial(_perform, worker, fence, started, emitter)
    if started.agent.workspace and started.call.placement.serial:
        return await in_workspace(worker, started.session, started.part, perform)
    return *await perform(None), None


async def _perform(
    worker: WorkerContext, fence: Fence, started: _Started, emitter: Emitter, folder: Path | None
) -> tuple[ToolResultPart, StateChange | None]:
    part = started.part
    bound = bind_call(started.agent, worker.store.limits, part)
    if isinstance(bound, ToolResultPart):
        return bound, None
    tool, arguments = bound
    key = short_hash(f"{started.session.incarnation}:{part.call_id}", 32)
    deps = worker.resources.deps(started.agent)
    context = ToolContext(
        fence.session_id, part.call_id, key, started.loaded_state, emitter.emit, folder, deps
    )
    if tool.signature.context:
        arguments[tool.signature.context] = context
    with tracing.tool_span(started.session, tool, part) as span:
        result, change = await _run_tool(worker, started, tool, arguments, context)
        tracing.note_result(span, part, result)
    return result, change


async def _run_tool(
    worker: WorkerContext,
    started: _Started,
    tool: Tool[..., Any],
    arguments: dict[str, Any],
    context: ToolContext,
) -> tuple[ToolResultPart, StateChange | None]:
    try:
        async with asyncio.timeout(None if started.call.wait else tool.seconds):
            with worker.meters.tool_body(started.agent, tool.name):
                value = await run_user_code(tool.function, **arguments)
    except TimeoutError:
        cause = f"The call timed out after {tool.seconds:g} s."
        return unfinished_result(started.call, CallError.TIMEOUT, cause), None
    if isinstance(value, Raised):
        return _failure(started, value.error), None
    try:
        return _result(worker, started, tool.finish, value), _change(worker, started, context.state)
    except HelixError as error:
        too_large = isinstance(error, LimitExceededError)
        code = CallError.LIMIT_EXCEEDED if too_large else CallError.TOOL_ERROR
        return started.part.error(
            code, f"The call ran, but its outcome can't be kept. {error}"
        ), None


def _failure(started: _Started, error: BaseException) -> ToolResultPart:
    part, said = started.part, redact(str(error)[:MAX_ERROR_LENGTH])
    if isinstance(error, OutcomeUnknownError):
        return unfinished_result(started.call, CallError.OUTCOME_UNKNOWN, said)
    if isinstance(error, ToolError) and said:
        return part.error(CallError.TOOL_ERROR, said)
    log_traceback(f"Tool {part.name!r} raised in session {started.session.id!r}", error)
    name = type(error).__name__
    return part.error(CallError.TOOL_ERROR, f"{name}: {said}" if said else name)


def _result(
    worker: WorkerContext, started: _Started, finishes: bool, value: object
) -> ToolResultPart:
    limits = worker.store.limits
    if finishes and (output := started.agent.output_schema):
        try:
            value = output.check(to_data("The result", value, limits), limits)
        except ValueError as error:
            raise InvalidInputError(f"It is not the agent's output type: {error}") from None
    return result_of(started.part, value, limits)


def _change(worker: WorkerContext, started: _Started, state: object) -> StateChange | None:
    if started.loaded_state is None or not started.agent.state_schema:
        return None
    data = started.agent.state_schema.dump(state, worker.store.limits)
    change = StateChange.between(started.state, data)
    return change if change.patch else None


async def _while_live(
    worker: WorkerContext, fence: Fence, rule: Callable[[Transaction], T]
) -> tuple[T | None, RunStatus]:
    """Apply `rule` if the run is live, and give the run's status."""

    def apply(tx: Transaction) -> tuple[T | None, RunStatus]:
        value = rule(tx) if tx.session.is_live(fence) else None
        return value, tx.run_for_fence(fence).status

    return await worker.commit(fence.session_id, apply)
