"""A model step: each attempt is numbered, and only the latest may commit its reply."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from helix_temporal.core import ids, planner
from helix_temporal.core.errors import Failure, RunSupersededError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import Message, Output, ToolCallPart, ToolResultPart, Usage
from helix_temporal.core.planner import FINISH
from helix_temporal.core.rules.child_calls import Errand, run_errand
from helix_temporal.core.rules.children import resolve_calls
from helix_temporal.core.rules.forced_finish import miss_finish, refuse_output
from helix_temporal.core.rules.run_end import complete_run, fail_run
from helix_temporal.core.rules.step_advance import settle
from helix_temporal.core.rules.step_results import put_call, stage
from helix_temporal.core.rules.waits import open_wait
from helix_temporal.core.serialization import replace, to_bytes, to_json
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.events import StepReset
from helix_temporal.core.session.head import Call, OpenStep, Placement, Wait
from helix_temporal.core.session.records import (
    CallRecord,
    Fence,
    Launch,
    Side,
    StepRecord,
)
from helix_temporal.core.transaction.commit import Commit, StateChange


@dataclass(frozen=True)
class Admission:
    """Where a call will run, and what it waits for first. For `__finish__`, its valid output."""

    placement: Placement = field(default_factory=Placement)
    wait: Wait | None = None
    result_schema: dict[str, Any] | None = None
    output: Output | None = None


Verdict: TypeAlias = Admission | Errand | ToolResultPart
"""How a call goes on, or the error that answers it without running."""

Judge: TypeAlias = Callable[[ToolCallPart], Verdict]


@dataclass(frozen=True)
class Terms:
    """The ways in which an agent finishes."""

    has_output: bool = False
    finish_tools: Collection[str] = ()
    siblings_first: bool = True


PLAIN = Terms()


def step_key(run_id: str, step: int) -> str:
    """The key of a step's outcome."""
    return f"{run_id}.{step}"


def begin_attempt(commit: Commit, fence: Fence, step: int, state: StateChange | None) -> int:
    """Number a model request, fencing out the one before. `state` is one to start from."""
    commit.hold(fence)
    if commit.run.steps != step:
        raise RunSupersededError(f"Step {step} of run {fence.run_id} already has its reply.")
    if state:
        commit.change_state(state)
    if (failed := commit.session.streaming) is not None:
        commit.emit(StepReset(attempt=failed), ends_attempt=True)
    attempt = commit.session.attempt_count + 1
    commit.update(attempt_count=attempt, streaming=attempt)
    commit.update_run(attempts=commit.run.attempts + 1, awaits=False)
    return attempt


def accept_reply(
    commit: Commit,
    fence: Fence,
    attempt: int,
    reply: Message,
    usage: Usage,
    judge: Judge,
    terms: Terms = PLAIN,
    admits_calls: bool = True,
) -> None:
    """Store the reply. Prose completes the run, and calls open a step.

    Without `admits_calls` they are not judged, and the caller must end the run.
    """
    usage = replace(usage, tool_calls=count_calls(reply) if admits_calls else 0)
    account(commit, fence, attempt, usage)
    base = commit.head.message_count
    row = commit.append(reply, usage) if reply.has_content else None
    key = step_key(fence.run_id, commit.run.steps)
    commit.update_run(steps=commit.run.steps + 1, attempts=0)
    turn = commit.head.turn
    commit.update_head(turn=replace(turn, steps=turn.steps + admits_calls, was_cut_short=False))
    winner = None
    if row and not admits_calls:
        commit.update_head(step=OpenStep(calls=tuple(Call(part=c) for c in row.message.calls)))
    elif row and reply.calls:
        winner = open_step(commit, reply, row.message, judge, terms)
    elif commit.session.steers:
        commit.checkpoint("step")
    elif terms.has_output:
        miss_finish(commit)
    else:
        complete_run(commit, Output(text=reply.text))
    launches = tuple(
        Launch(workflow_id=child.run.workflow_id, fence=child.session.fence, route=child.run.route)
        for child in commit.tree.values()
        if child.is_launched and child.session.is_executing
    )
    commit.records[Side.STEP, key] = StepRecord(
        launches=launches,
        row=row.position if row else None,
        base_message_count=base,
        winner=winner,
        usage=usage,
    )


def reject_reply(
    commit: Commit, fence: Fence, attempt: int, usage: Usage, failure: Failure
) -> None:
    """Fail the run over a reply that can't be used. Its tokens count, but it gets no row."""
    account(commit, fence, attempt, usage)
    fail_run(commit, fence, failure)


def with_usable_call_ids(commit: Commit, reply: Message, limits: InputLimits) -> Message:
    """Replace call ids that are empty, repeated or too long, and cut names that no tool has."""
    call_ids = [call.call_id for call in reply.calls if limits.fits_id(call.call_id)]
    taken = set(commit.root.named_records(Side.CALL, CallRecord, call_ids))
    seed = step_key(commit.run.id, commit.run.steps)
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


def account(commit: Commit, fence: Fence, attempt: int, usage: Usage) -> None:
    """Count what a request of the live attempt has used."""
    commit.hold(fence)
    if commit.session.streaming != attempt:
        raise RunSupersededError(f"Model attempt {attempt} of run {fence.run_id} was superseded.")
    commit.spend(usage)


def open_step(
    commit: Commit, reply: Message, stored: Message, judge: Judge, terms: Terms
) -> str | None:
    """Store the plan for `reply`, whose previews are in `stored`. Gives the call that finishes."""
    step = OpenStep(calls=tuple(Call(part=part) for part in stored.calls))
    commit.update_head(step=step)
    if commit.head.turn.forced is not None and any(c.name != planner.FINISH for c in reply.calls):
        miss_finish(commit)
        return None
    # To an agent without an output, `__finish__` is one more tool that it doesn't have.
    rivals = [call for call in reply.calls if terms.has_output or call.name != planner.FINISH]
    winner = planner.winner_of(rivals, terms.finish_tools)
    losers = planner.losers_of(rivals, winner, terms.finish_tools, terms.siblings_first)
    verdicts: dict[str, Verdict] = {call.call_id: planner.superseded(call) for call in losers}
    if winner:
        verdict = verdicts[winner.call_id] = judge(winner)
        if isinstance(verdict, ToolResultPart) and winner.name == planner.FINISH:
            refuse_output(commit, verdict)
            return None
        output = verdict.output if isinstance(verdict, Admission) else None
        output = output and blob_refs.shrink_part(output, commit.blobs)
        commit.update_head(step=replace(step, winner=winner.call_id, output=output))
    for part, call in zip(reply.calls, step.calls, strict=True):
        _apply(commit, call, verdicts.get(call.id) or judge(part))
    resolve_calls(commit)
    settle(commit)
    return winner.call_id if winner else None


def _apply(commit: Commit, call: Call, verdict: Verdict) -> None:
    if isinstance(verdict, ToolResultPart):
        stage(commit, call, verdict)
        return
    if isinstance(verdict, Errand):
        run_errand(commit, call, verdict)
        return
    call = replace(call, placement=verdict.placement, wait=verdict.wait)
    if call.wait is None:
        put_call(commit, call)
        return
    if verdict.result_schema:
        schema = to_bytes(to_json(verdict.result_schema))
        commit.blobs[digest := blob_refs.digest_of(schema)] = schema
        call = replace(call, wait=replace(call.wait, result_schema=digest))
    open_wait(commit, call)
