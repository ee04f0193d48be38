"""Opens the step of a reply that has calls: which run, which wait, and which one finishes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from helix_temporal.core import planner, previews
from helix_temporal.core.commit import Commit
from helix_temporal.core.data import replace, to_bytes, to_json
from helix_temporal.core.head import Call, OpenStep, Placement, Wait
from helix_temporal.core.messages import Message, Output, ToolCallPart, ToolResultPart
from helix_temporal.core.rules.delegating import Errand, run_errand
from helix_temporal.core.rules.family import resolve_calls
from helix_temporal.core.rules.finishing import miss_finish, refuse_output
from helix_temporal.core.rules.settling import settle
from helix_temporal.core.rules.staging import put_call, stage
from helix_temporal.core.rules.waits import open_wait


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
        output = output and previews.shrink_part(output, commit.blobs)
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
        commit.blobs[digest := previews.digest_of(schema)] = schema
        call = replace(call, wait=replace(call.wait, result_schema=digest))
    open_wait(commit, call)
