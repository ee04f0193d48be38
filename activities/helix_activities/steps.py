"""The model step: read the history, stream the reply, commit it, and hand back the delta."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from helix_activities.boundary import RetryLaterError, standing
from helix_activities.host import Host, Timing
from helix_activities.verdicts import judge_call, unusable
from helix_temporal import Agent
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.errors import ErrorCode, HelixError, ProviderError, RunSupersededError
from helix_temporal.core.messages import Message
from helix_temporal.core.payloads import PendingToolCall, StepInput, StepResult
from helix_temporal.core.records import Log, Row, RunStatus, SessionRecord, Side, StepRecord
from helix_temporal.core.rules import replies
from helix_temporal.core.rules.ending import fail_run
from helix_temporal.core.rules.late import deliver_late_answers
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
    ledger, session_id = host.store.ledger, step.fence.session_id
    attempt = await ledger.commit(session_id, partial(_begin, host, step))
    if isinstance(attempt, HelixError):
        raise attempt
    if attempt is None:
        return await ledger.commit(session_id, partial(_stored_outcome, step))
    reply = await _ask(host, attempt)
    try:
        outcome = await host.commit(session_id, partial(_accept, host, step, attempt, reply))
    except RunSupersededError:
        return await ledger.commit(session_id, partial(_stored_outcome, step))
    if isinstance(outcome, HelixError):
        raise outcome
    return outcome


async def _begin(host: Host, step: StepInput, commit: Commit) -> _Attempt | HelixError | None:
    """Gives nothing if no request is needed, and the error if it has failed the run."""
    session = commit.session
    if not session.is_live(step.fence) or commit.run.steps != step.step or commit.head.step:
        return None
    agent = host.agent(session.agent)
    if commit.head.turn_steps >= agent.max_steps:
        error = HelixError(
            f"Agent {agent.name!r} used its {agent.max_steps} steps without finishing. Raise "
            "max_steps, or send a message to go on.",
            ErrorCode.FRAMEWORK_MAX_STEPS,
        )
        fail_run(commit, step.fence, error.failure, forced=True)
        return error
    if commit.run.attempts >= host.timing.model_attempts:
        raise HelixError(
            f"The worker stopped during the last of {commit.run.attempts} requests for one reply. "
            "See whether it runs out of memory."
        )
    state = _first_state(host, agent, commit) if step.step == 0 else None
    if step.gates.late_answers:
        deliver_late_answers(commit)
    messages = [*await host.store.history.load(session), *commit.new_messages()]
    number = replies.begin_attempt(commit, step.fence, step.step, state)
    return _Attempt(number, commit.session, agent, messages)


def _first_state(host: Host, agent: Agent, commit: Commit) -> StateChange | None:
    """Check the state before any token is spent. A client that has only a name leaves it unset."""
    if not (schema := agent.state_schema):
        return None
    state = schema.load(commit.state(commit.head.state))
    if commit.head.state:
        return None
    return host.store.initial_state(schema.dump(state, host.store.limits))


async def _ask(host: Host, attempt: _Attempt) -> ModelReply:
    agent, session = attempt.agent, attempt.session
    assert session.run
    tools = [tool.schema for tool in agent.toolbox.values()]
    request = ModelRequest(attempt.messages, agent.instructions, tools)
    try:
        async with DeltaWriter(host.store.ledger, session, attempt.number) as deltas:
            return await host.model(agent).stream(request, deltas.add)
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
) -> StepResult | HelixError:
    store, fence = host.store, step.fence
    if error := unusable(reply, store.limits):
        replies.reject_reply(commit, fence, attempt.number, reply.usage, error.failure)
        return error
    message = replies.with_usable_call_ids(commit, reply.message, store.limits)
    judge = partial(judge_call, attempt.agent, store.limits)
    base = commit.head.message_count
    row = replies.accept_reply(commit, fence, attempt.number, message, reply.usage, judge)
    return _delta(commit.session, commit.run.status, base, row)


def _stored_outcome(step: StepInput, draft: Commit) -> StepResult:
    """For a step that is open, or was done by an attempt that Temporal never heard back from."""
    status = standing(draft, step.fence)
    done = draft.record(Side.STEP, StepRecord, replies.step_key(step.fence.run_id, step.step))
    if done is None:
        if status is RunStatus.RUNNING and not draft.head.step:
            raise RetryLaterError(RunSupersededError("A rival attempt has the step.").failure)
        return _delta(draft.session, status, draft.head.message_count, None)
    rows = [] if done.row is None else draft.read(Log.ROWS, Row, ((done.row, done.row + 1),))
    return _delta(draft.session, status, done.base_message_count, rows[0] if rows else None)


def _delta(session: SessionRecord, status: RunStatus, base: int, row: Row | None) -> StepResult:
    """The calls and the next step are today's, so that a workflow that lags catches up at once."""
    assert session.run
    return StepResult(
        new_messages=(row.message,) if row else (),
        base_message_count=base,
        calls=tuple(
            PendingToolCall(call_id=call.id, name=call.part.name, placement=call.placement)
            for call in session.head.calls
            if call.is_runnable and status is RunStatus.RUNNING
        ),
        next_step=session.run.steps,
        status=status,
    )
