"""The model step: read the history, stream the reply, commit it, and hand back the delta."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from helix_activities.boundary import RetryLaterError, RunFailedError, standing
from helix_activities.bounds import apply_bounds
from helix_activities.host import Host, Timing
from helix_activities.requests import agent_for_step, instructions_for
from helix_activities.verdicts import judge_call, terms_of, unusable
from helix_activities.watching import Watch
from helix_temporal import Agent
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.errors import (
    Failure,
    HelixError,
    ProviderError,
    RunSupersededError,
)
from helix_temporal.core.head import Call
from helix_temporal.core.messages import Message
from helix_temporal.core.payloads import PendingToolCall, StepInput, StepResult
from helix_temporal.core.planner import FINISH
from helix_temporal.core.records import (
    Log,
    Row,
    RunRecord,
    RunStatus,
    SessionRecord,
    Side,
    StepRecord,
)
from helix_temporal.core.rules import replies
from helix_temporal.core.rules.late import deliver_late_answers
from helix_temporal.core.rules.queueing import deliver_steers
from helix_temporal.core.rules.settling import settle
from helix_temporal.models import ModelReply, ModelRequest
from helix_temporal.stores.deltas import DeltaWriter

LONGEST_BACKOFF = 60.0
LONGEST_RETRY_AFTER = 3600.0


@dataclass(frozen=True)
class _Attempt:
    """A model request that is committed, and may now be made."""

    number: int
    session: SessionRecord
    agent: Agent
    messages: Sequence[Message]


async def run_llm_step(host: Host, step: StepInput) -> StepResult:
    """Make the step's model request, unless the store already has its outcome."""
    link, session_id = host.link, step.fence.session_id
    reply, outcome = None, None
    with Watch(host, step.fence) as watch:
        attempt = await link.commit(session_id, partial(_begin, host, step), patience=0)
        if attempt:
            async with watch.until_stopped():
                attempt = replace(attempt, agent=await agent_for_step(host, attempt.agent))
                reply = await _ask(host, attempt)
    if attempt and reply:
        with suppress(RunSupersededError):
            outcome = await host.commit(session_id, partial(_accept, host, step, attempt, reply))
    outcome = outcome or await link.commit(session_id, partial(_stored_outcome, step), patience=0)
    if isinstance(outcome, Failure):
        raise RunFailedError(outcome)
    return outcome


async def _begin(host: Host, step: StepInput, commit: Commit) -> _Attempt | None:
    """Commit a model request, if one is needed."""
    session, fence = commit.session, step.fence
    if not session.is_live(fence) or commit.run.steps != step.step:
        return None
    if _has_moved(step, commit.run):
        return None
    if step.task_queue and (successor := host.successors.get(session.agent)):
        commit.update_run(route=successor)
        return None
    agent = host.agent(session.agent)
    settle(commit)
    if commit.head.step or not commit.session.is_live(fence):
        return None
    if commit.run.attempts >= host.timing.model_attempts:
        raise HelixError(
            f"The worker stopped during the last of {commit.run.attempts} requests for one reply. "
            "See whether it runs out of memory."
        )
    state = _first_state(host, agent, commit) if step.step == 0 else None
    history = await host.store.history.load(session)
    deliver_steers(commit)
    apply_bounds(commit, agent, history)
    if not commit.session.is_live(fence):
        return None
    if step.gates.late_answers:
        deliver_late_answers(commit)
    number = replies.begin_attempt(commit, fence, step.step, state)
    return _Attempt(number, commit.session, agent, history + commit.new_messages())


def _has_moved(step: StepInput, run: RunRecord) -> bool:
    return step.task_queue not in (None, run.route.task_queue)


def _first_state(host: Host, agent: Agent, commit: Commit) -> StateChange | None:
    """Check the state before any token is spent. Set it if it is unset, and upgrade it if old."""
    if not (schema := agent.state_schema):
        return None
    stored = commit.state(commit.head.state)
    state = schema.load(stored)
    if commit.head.state and not agent.upgrade_state:
        return None
    change = StateChange.between(stored, schema.dump(state, host.store.limits))
    return change if change.patch or not commit.head.state else None


async def _ask(host: Host, attempt: _Attempt) -> ModelReply:
    agent, session = attempt.agent, attempt.session
    assert session.run
    force = None if session.head.turn.forced is None else FINISH
    instructions = await instructions_for(host, agent, session)
    request = ModelRequest(attempt.messages, instructions, agent.tool_schemas, force)
    try:
        async with DeltaWriter(host.store.ledger, session, attempt.number) as deltas:
            with host.meters.model_request(agent):
                reply = await host.model(agent).stream(request, deltas.add)
            host.meters.spend(agent, reply.usage)
            return reply
    except ProviderError as error:
        if error.retryable and session.run.attempts < host.timing.model_attempts:
            delay = _backoff(error, session.run.attempts, host.timing)
            raise RetryLaterError(error.failure, delay) from None
        raise


def _backoff(error: ProviderError, attempts: int, timing: Timing) -> float:
    if error.retry_after:
        return min(error.retry_after, LONGEST_RETRY_AFTER)
    delay: float = min(timing.retry_delay * 2 ** min(attempts - 1, 32), LONGEST_BACKOFF)
    return delay * random.uniform(0.75, 1.25)


def _accept(
    host: Host, step: StepInput, attempt: _Attempt, reply: ModelReply, commit: Commit
) -> StepResult | Failure:
    store, fence = host.store, step.fence
    if error := unusable(reply, store.limits):
        replies.reject_reply(commit, fence, attempt.number, reply.usage, error.failure)
        return error.failure
    message = replies.with_usable_call_ids(commit, reply.message, store.limits)
    judge = partial(judge_call, host, attempt.agent)
    terms = terms_of(attempt.agent, step.gates)
    replies.accept_reply(commit, fence, attempt.number, message, reply.usage, judge, terms)
    return _stored_outcome(step, commit)


def _stored_outcome(step: StepInput, draft: Commit) -> StepResult | Failure:
    """The step's delta. The calls and the next step are the latest, so a workflow can catch up."""
    run, head = standing(draft, step.fence), draft.head
    if run.error and run.status is RunStatus.FAILED:
        return run.error
    is_live = run.status is RunStatus.RUNNING
    done = draft.record(Side.STEP, StepRecord, replies.step_key(run.id, step.step))
    moves_to = run.route if is_live and _has_moved(step, run) else None
    if is_live and not (done or head.step or moves_to):
        raise RetryLaterError(RunSupersededError("A rival attempt has the step.").failure)
    rows = (
        draft.read(Log.ROWS, Row, ((done.row, done.row + 1),))
        if done and done.row is not None
        else []
    )
    calls = head.calls if is_live else ()
    return StepResult(
        new_messages=tuple(row.message for row in rows),
        base_message_count=done.base_message_count if done else head.message_count,
        calls=tuple(_pending(c) for c in calls if c.is_runnable and c.part.name != FINISH),
        launches=done.launches if done else (),
        awaited=tuple(_pending(call) for call in calls if call.awaits_child),
        finish_call_id=head.step.winner if is_live and head.step else done.winner if done else None,
        moves_to=moves_to,
        next_step=run.steps,
        status=run.status,
    )


def _pending(call: Call) -> PendingToolCall:
    return PendingToolCall(call_id=call.id, name=call.part.name, placement=call.placement)
