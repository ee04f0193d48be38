"""A model step: each attempt is numbered, and only the latest may commit its reply."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from helix_temporal.core import ids, planner
from helix_temporal.core.errors import Failure, RunSupersededError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import Message, Output, ToolCallPart, ToolResultPart, Usage
from helix_temporal.core.planner import FINISH
from helix_temporal.core.rules.child_calls import ChildCommand, run_child_command
from helix_temporal.core.rules.children import resolve_calls
from helix_temporal.core.rules.forced_finish import miss_finish, refuse_output
from helix_temporal.core.rules.run_end import complete_run, fail_run
from helix_temporal.core.rules.step_advance import advance_step
from helix_temporal.core.rules.step_results import put_call, stage_result
from helix_temporal.core.rules.waits import open_wait
from helix_temporal.core.serialization import replace, to_bytes, to_json
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.events import StepReset
from helix_temporal.core.session.head import Call, OpenStep, Placement, Wait
from helix_temporal.core.session.records import (
    CallRecord,
    Fence,
    Launch,
    RecordKind,
    StepRecord,
)
from helix_temporal.core.transaction.commit import StateChange, Transaction


@dataclass(frozen=True)
class CallPlan:
    """Where a call will run, and what it waits for first. For `__finish__`, its valid output."""

    placement: Placement = field(default_factory=Placement)
    wait: Wait | None = None
    result_schema: dict[str, Any] | None = None
    output: Output | None = None


CallDecision: TypeAlias = CallPlan | ChildCommand | ToolResultPart
"""How a call goes on, or the error that answers it without running."""

CallValidator: TypeAlias = Callable[[ToolCallPart], CallDecision]


@dataclass(frozen=True)
class FinishOptions:
    """The ways in which an agent finishes."""

    has_output: bool = False
    finish_tools: Collection[str] = ()
    siblings_first: bool = True


PLAIN = FinishOptions()


def step_key(run_id: str, step: int) -> str:
    """The key of a step's outcome."""
    return f"{run_id}.{step}"


def begin_attempt(tx: Transaction, fence: Fence, step: int, state: StateChange | None) -> int:
    """Number a model request, fencing out the one before. `state` is one to start from."""
    tx.check_fence(fence)
    if tx.run.steps != step:
        raise RunSupersededError(f"Step {step} of run {fence.run_id} already has its reply.")
    if state:
        tx.change_state(state)
    if (failed := tx.session.streaming) is not None:
        tx.emit(StepReset(attempt=failed), ends_attempt=True)
    attempt = tx.session.attempt_count + 1
    tx.update(attempt_count=attempt, streaming=attempt)
    tx.update_run(attempts=tx.run.attempts + 1, awaits=False)
    return attempt


def accept_reply(
    tx: Transaction,
    fence: Fence,
    attempt: int,
    reply: Message,
    usage: Usage,
    validate: CallValidator,
    options: FinishOptions = PLAIN,
    admits_calls: bool = True,
) -> None:
    """Store the reply. Prose completes the run, and calls open a step.

    Without `admits_calls` they are not judged, and the caller must end the run.
    """
    usage = replace(usage, tool_calls=count_calls(reply) if admits_calls else 0)
    record_usage(tx, fence, attempt, usage)
    base = tx.head.message_count
    row = tx.append(reply, usage) if reply.has_content else None
    key = step_key(fence.run_id, tx.run.steps)
    tx.update_run(steps=tx.run.steps + 1, attempts=0)
    turn = tx.head.turn
    tx.update_head(turn=replace(turn, steps=turn.steps + admits_calls, was_cut_short=False))
    winner = None
    if row and not admits_calls:
        tx.update_head(step=OpenStep(calls=tuple(Call(part=c) for c in row.message.calls)))
    elif row and reply.calls:
        winner = open_step(tx, reply, row.message, validate, options)
    elif tx.session.steers:
        tx.checkpoint("step")
    elif options.has_output:
        miss_finish(tx)
    else:
        complete_run(tx, Output(text=reply.text))
    launches = tuple(
        Launch(workflow_id=child.run.workflow_id, fence=child.session.fence, route=child.run.route)
        for child in tx.tree.values()
        if child.is_launched and child.session.is_executing
    )
    tx.records[RecordKind.STEP, key] = StepRecord(
        launches=launches,
        row=row.position if row else None,
        base_message_count=base,
        winner=winner,
        usage=usage,
    )


def reject_reply(
    tx: Transaction, fence: Fence, attempt: int, usage: Usage, failure: Failure
) -> None:
    """Fail the run over a reply that can't be used. Its tokens count, but it gets no row."""
    record_usage(tx, fence, attempt, usage)
    fail_run(tx, fence, failure)


def with_usable_call_ids(tx: Transaction, reply: Message, limits: InputLimits) -> Message:
    """Replace call ids that are empty, repeated or too long, and cut names that no tool has."""
    call_ids = [call.call_id for call in reply.calls if limits.fits_id(call.call_id)]
    taken = set(tx.root.named_records(RecordKind.CALL, CallRecord, call_ids))
    seed = step_key(tx.run.id, tx.run.steps)
    parts = []
    for index, part in enumerate(reply.parts):
        if isinstance(part, ToolCallPart):
            if part.call_id in taken or not limits.fits_id(part.call_id):
                part = replace(part, call_id=f"call_{ids.short_hash(f'{seed}.{index}', 24)}")
            taken.add(part.call_id)
            part = replace(part, name=part.name[: limits.id_bytes])
        parts.append(part)
    return replace(reply, parts=tuple(parts))


def count_calls(reply: Message) -> int:
    """The calls that count against a limit."""
    return sum(call.name != FINISH for call in reply.calls)


def record_usage(tx: Transaction, fence: Fence, attempt: int, usage: Usage) -> None:
    """Count what a request of the live attempt has used."""
    tx.check_fence(fence)
    if tx.session.streaming != attempt:
        raise RunSupersededError(f"Model attempt {attempt} of run {fence.run_id} was superseded.")
    tx.spend(usage)


def open_step(
    tx: Transaction,
    reply: Message,
    stored: Message,
    validate: CallValidator,
    options: FinishOptions,
) -> str | None:
    """Store the plan for `reply`, whose previews are in `stored`. Gives the call that finishes."""
    step = OpenStep(calls=tuple(Call(part=part) for part in stored.calls))
    tx.update_head(step=step)
    if tx.head.turn.forced is not None and any(c.name != planner.FINISH for c in reply.calls):
        miss_finish(tx)
        return None
    # To an agent without an output, `__finish__` is one more tool that it doesn't have.
    rivals = [call for call in reply.calls if options.has_output or call.name != planner.FINISH]
    winner = planner.winner_of(rivals, options.finish_tools)
    losers = planner.losers_of(rivals, winner, options.finish_tools, options.siblings_first)
    decisions: dict[str, CallDecision] = {call.call_id: planner.superseded(call) for call in losers}
    if winner:
        decision = decisions[winner.call_id] = validate(winner)
        if isinstance(decision, ToolResultPart) and winner.name == planner.FINISH:
            refuse_output(tx, decision)
            return None
        output = decision.output if isinstance(decision, CallPlan) else None
        output = output and blob_refs.shrink_part(output, tx.blobs)
        tx.update_head(step=replace(step, winner=winner.call_id, output=output))
    for part, call in zip(reply.calls, step.calls, strict=True):
        _apply(tx, call, decisions.get(call.id) or validate(part))
    resolve_calls(tx)
    advance_step(tx)
    return winner.call_id if winner else None


def _apply(tx: Transaction, call: Call, decision: CallDecision) -> None:
    if isinstance(decision, ToolResultPart):
        stage_result(tx, call, decision)
        return
    if isinstance(decision, ChildCommand):
        run_child_command(tx, call, decision)
        return
    call = replace(call, placement=decision.placement, wait=decision.wait)
    if call.wait is None:
        put_call(tx, call)
        return
    if decision.result_schema:
        schema = to_bytes(to_json(decision.result_schema))
        tx.blobs[digest := blob_refs.digest_of(schema)] = schema
        call = replace(call, wait=replace(call.wait, result_schema=digest))
    open_wait(tx, call)
