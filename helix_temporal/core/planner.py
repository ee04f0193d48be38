"""Plans a step from the model's reply. It is pure, so workflows and rules both use it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from helix_temporal.core.activity_payloads import PendingToolCall, StepResult
from helix_temporal.core.messages import (
    CallError,
    Message,
    NotExecuted,
    ToolCallPart,
    ToolResultPart,
)
from helix_temporal.core.session.records import RunStatus

FINISH = "__finish__"
WRAPPED_OUTPUT = "__output__"
"""The one parameter of `__finish__` for an output that is not an object."""
SUBAGENT = "subagent__"
COMPANION = "companion__"

ACKNOWLEDGEMENT = "Finished."


@dataclass(frozen=True)
class Finish:
    """The `__finish__` call that wins a step."""

    call_id: str
    output: Any
    """`None` where the arguments aren't JSON, or are a preview."""
    superseded_calls: tuple[ToolCallPart, ...] = ()


@dataclass(frozen=True)
class StepPlan:
    """What is left to do for a reply."""

    pending_tool_calls: tuple[PendingToolCall, ...] = ()
    pending_sub_agent_calls: tuple[PendingToolCall, ...] = ()
    """The calls that wait for children."""
    finish: Finish | None = None
    finish_tool_call: PendingToolCall | None = None
    """Runs after the pending calls, and completes the run with its result."""
    status_update: RunStatus | None = None
    """The status with which the run ends here, with nothing more to do."""

    @property
    def is_terminal(self) -> bool:
        """Whether the turn is over. One that is suspended is not."""
        return self.status_update is not None and not self.status_update.is_suspended


@dataclass(frozen=True)
class DeferredCalls:
    """The calls of the last reply that have no result, and are not for a tool's worker to run."""

    companion: tuple[ToolCallPart, ...] = ()
    finish_tool: ToolCallPart | None = None
    finish: ToolCallPart | None = None


def plan_step_processing(
    step: StepResult | Message, finish_tools: Collection[str] = (), *, siblings_first: bool = True
) -> StepPlan:
    """Plan a reply, or what `run_llm_step` handed back, where the store has already judged it.

    Without `siblings_first`, a step with `__finish__` is terminal and its siblings are superseded.
    """
    if isinstance(step, StepResult):
        replied = step.new_messages[-1].calls if step.new_messages else ()
        winner = next((call for call in replied if call.call_id == step.finish_call_id), None)
        losers = losers_of(replied, winner, finish_tools, siblings_first)
        status = None if step.status is RunStatus.RUNNING else step.status
        plan = _plan(step.calls, step.finish_call_id, winner, losers, status)
        return replace(plan, pending_sub_agent_calls=step.awaited)
    winner = winner_of(step.calls, finish_tools)
    losers = losers_of(step.calls, winner, finish_tools, siblings_first)
    calls = [
        PendingToolCall(call_id=call.call_id, name=call.name)
        for call in step.calls
        if call.name != FINISH and call not in losers
    ]
    status = None if calls else RunStatus.COMPLETED
    return _plan(calls, winner.call_id if winner else None, winner, losers, status)


def winner_of(calls: Sequence[ToolCallPart], finish_tools: Collection[str]) -> ToolCallPart | None:
    """The first `__finish__`, or else the first call to a finish tool."""
    finishes = [call for call in calls if call.name == FINISH]
    return next(iter(finishes or [call for call in calls if call.name in finish_tools]), None)


def losers_of(
    calls: Sequence[ToolCallPart],
    winner: ToolCallPart | None,
    finish_tools: Collection[str],
    siblings_first: bool,
) -> tuple[ToolCallPart, ...]:
    """The calls that never run because of `winner`."""
    if winner is None:
        return ()
    others = [call for call in calls if call is not winner]
    if winner.name == FINISH and not siblings_first:
        return tuple(others)
    return tuple(call for call in others if call.name == FINISH or call.name in finish_tools)


def superseded(call: ToolCallPart) -> ToolResultPart:
    """The result of a call that lost."""
    return call.not_executed(NotExecuted.SUPERSEDED, "Another call of this step finishes the turn.")


def row_rank(result: ToolResultPart | None, winner: str | None) -> int:
    """Sorts a step's rows: the siblings' results, then the losers, then the winner."""
    if result and result.call_id == winner:
        return 2
    return int(result is not None and result.reason is NotExecuted.SUPERSEDED)


def build_finish_phase_rows(
    finish: Finish, results: Iterable[ToolResultPart] = ()
) -> list[Message]:
    """The rows that close a finishing step, given its siblings' `results`."""
    acknowledgement = ToolResultPart.of(finish.call_id, FINISH, ACKNOWLEDGEMENT)
    parts = [*results, *map(superseded, finish.superseded_calls), acknowledgement]
    return [Message.tool(part) for part in parts]


def derive_finish_output(call: ToolCallPart) -> Any:
    """The output, as JSON data, that a `__finish__` call carries. Raises `ValueError` if none."""
    if call.ref:
        raise ValueError("The arguments are a preview. Read the whole message from the store.")
    arguments = call.arguments
    is_wrapped = isinstance(arguments, dict) and list(arguments) == [WRAPPED_OUTPUT]
    return arguments[WRAPPED_OUTPUT] if is_wrapped else arguments


def find_deferred_calls(
    messages: Sequence[Message], finish_tools: Collection[str] = ()
) -> DeferredCalls:
    """What a history's last reply has put off until its other calls are answered."""
    calls, results = _last_step(messages)
    winner = winner_of(calls, finish_tools)
    if winner and winner.call_id in results:
        winner = None
    return DeferredCalls(
        companion=tuple(
            c for c in calls if c.name.startswith(COMPANION) and c.call_id not in results
        ),
        finish_tool=winner if winner and winner.name != FINISH else None,
        finish=winner if winner and winner.name == FINISH else None,
    )


def find_committed_finish(messages: Sequence[Message]) -> Finish | None:
    """The `__finish__` of a history's last reply, unless it was refused or overtaken."""
    calls, results = _last_step(messages)
    winner = winner_of(calls, ())
    if winner is None or (winner.call_id in results and results[winner.call_id].is_error):
        return None
    return _finish(winner, losers_of(calls, winner, (), True))


def is_not_executed_tool_result(result: Message | ToolResultPart) -> bool:
    """Whether a result, or the row that holds it, is for a call that never ran."""
    part = result.result if isinstance(result, Message) else result
    return part is not None and part.error_code is CallError.NOT_EXECUTED


def _plan(
    calls: Sequence[PendingToolCall],
    winner_id: str | None,
    winner: ToolCallPart | None,
    losers: tuple[ToolCallPart, ...],
    status: RunStatus | None,
) -> StepPlan:
    siblings = [call for call in calls if call.call_id != winner_id]
    return StepPlan(
        pending_tool_calls=tuple(c for c in siblings if not c.name.startswith(SUBAGENT)),
        pending_sub_agent_calls=tuple(c for c in siblings if c.name.startswith(SUBAGENT)),
        finish=_finish(winner, losers) if winner and winner.name == FINISH else None,
        finish_tool_call=next((call for call in calls if call.call_id == winner_id), None),
        status_update=status,
    )


def _finish(call: ToolCallPart, losers: tuple[ToolCallPart, ...]) -> Finish:
    try:
        return Finish(call.call_id, derive_finish_output(call), losers)
    except (ValueError, RecursionError):
        return Finish(call.call_id, None, losers)


def _last_step(
    messages: Sequence[Message],
) -> tuple[tuple[ToolCallPart, ...], dict[str, ToolResultPart]]:
    """The calls of the reply that ends a history, with the results that they have so far."""
    results: dict[str, ToolResultPart] = {}
    for message in reversed(messages):
        if message.result is None:
            return message.calls, results
        results[message.result.call_id] = message.result
    return (), {}
