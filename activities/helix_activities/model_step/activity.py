"""The model step: read the history, stream the reply, commit it, and hand back the delta."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from temporalio.activity import is_worker_shutdown

from helix_activities.model_step.compaction import Compactor
from helix_activities.model_step.request import Attempt, agent_for_step, ask, whole_request
from helix_activities.model_step.step_limits import apply_bounds
from helix_activities.model_step.validate_calls import (
    as_validated,
    finish_options,
    unusable,
    validate_call,
)
from helix_activities.runtime.cancellation import StopWatcher
from helix_activities.runtime.worker_context import Timing, WorkerContext
from helix_activities.temporal.wrapper import RetryLaterError, RunFailedError, run_for_fence
from helix_activities.tool_call.activity import EagerCalls, run_calls
from helix_temporal import Agent
from helix_temporal.core.activity_payloads import CallsInput, PendingToolCall, StepInput, StepResult
from helix_temporal.core.errors import (
    Failure,
    HelixError,
    ProviderError,
    RunSupersededError,
)
from helix_temporal.core.messages import ToolCallPart, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.rules import model_reply
from helix_temporal.core.rules.inbox import deliver_steers
from helix_temporal.core.rules.late_answers import deliver_late_answers
from helix_temporal.core.rules.model_reply import CallDecision, CallValidator
from helix_temporal.core.rules.step_advance import advance_step
from helix_temporal.core.session.head import Call
from helix_temporal.core.session.records import (
    Log,
    RecordKind,
    Row,
    RunRecord,
    RunStatus,
    StepRecord,
)
from helix_temporal.core.transaction.commit import StateChange, Transaction
from helix_temporal.models import ModelReply

LONGEST_BACKOFF = 60.0
LONGEST_RETRY_AFTER = 3600.0


class _UnvettedError(Exception):
    """The reply can be committed once the hooks have been asked about these calls."""

    def __init__(self, calls: Sequence[ToolCallPart]) -> None:
        super().__init__()
        self.calls = calls


async def run_llm_step(worker: WorkerContext, step: StepInput) -> StepResult:
    """Make the step's model request, unless the store already has its outcome."""
    session_id, attempt, reply, outcome = step.fence.session_id, None, None, None
    with StopWatcher(worker, step.fence) as watch:
        eager = EagerCalls(watch)
        with suppress(RunSupersededError):
            if attempt := await worker.commit(
                session_id, partial(_begin, worker, step), patience=0
            ):
                async with watch.until_stopped(attempt.seconds_left):
                    attempt = replace(attempt, agent=await agent_for_step(worker, attempt.agent))
                    reply = await _ask(worker, attempt)
            if attempt and reply:
                outcome, eager = await _commit_reply(worker, step, attempt, reply, eager)
        if not outcome:
            outcome, eager = await worker.commit(session_id, partial(_catch_up, step, eager), 0)
        if isinstance(outcome, Failure):
            raise RunFailedError(outcome)
        if eager.started:
            ran = await run_calls(worker, CallsInput(fence=step.fence, calls=outcome.calls), eager)
            return outcome.model_copy(update={"calls": (), "status": ran.status})
    return outcome


def _can_start_calls(agent: Agent, step: StepResult, tx: Transaction) -> bool:
    """A local agent's plain step is one local activity. A loop of your own plans its calls."""
    is_plain = not (step.launches or step.awaited or step.finish_call_id or agent.workflow)
    are_local = bool(step.calls) and all(call.placement.local for call in step.calls)
    # Hooks and timers follow the commit, and a call must not count as started while they do.
    is_delayed = tx.session.backlog or tx.head.deadlines
    # What is left of a stopping worker's grace may be too little for a call.
    return agent.local and is_plain and are_local and not (is_delayed or is_worker_shutdown())


async def _begin(worker: WorkerContext, step: StepInput, tx: Transaction) -> Attempt | None:
    """Commit a model request, if one is needed."""
    session, fence = tx.session, step.fence
    if not session.is_live(fence) or tx.run.steps != step.step:
        return None
    if _has_moved(step, tx.run):
        return None
    if step.task_queue and (successor := worker.successors.get(session.agent)):
        tx.update_run(route=successor)
        return None
    agent = worker.agent(session.agent)
    advance_step(tx)
    if tx.head.step or not tx.session.is_live(fence):
        return None
    if tx.run.attempts >= worker.timing.model_attempts:
        raise HelixError(
            f"The worker stopped during the last of {tx.run.attempts} requests for one reply. "
            "See whether it runs out of memory."
        )
    state = _first_state(worker, agent, tx) if step.step == 0 else None
    history = await worker.store.history.load(session)
    deliver_steers(tx)
    apply_bounds(tx, agent, history)
    checker = worker.limit_checker(tx)
    if not tx.session.is_live(fence) or not checker.enforce():
        return None
    if step.gates.late_answers:
        deliver_late_answers(tx)
    number = model_reply.begin_attempt(tx, fence, step.step, state)
    history += tx.new_messages()
    return Attempt(number, tx.session, agent, history, checker.seconds_left)


def _has_moved(step: StepInput, run: RunRecord) -> bool:
    return step.task_queue not in (None, run.route.task_queue)


def _first_state(worker: WorkerContext, agent: Agent, tx: Transaction) -> StateChange | None:
    """Check the state before any token is spent. Set it if it is unset, and upgrade it if old."""
    if not (schema := agent.state_schema):
        return None
    stored = tx.state(tx.head.state)
    state = schema.load(stored)
    if tx.head.state and not agent.upgrade_state:
        return None
    change = StateChange.between(stored, schema.dump(state, worker.store.limits))
    return change if change.patch or not tx.head.state else None


async def _ask(worker: WorkerContext, attempt: Attempt) -> ModelReply:
    agent, session, began = attempt.agent, attempt.session, time.monotonic()
    assert session.run
    request = await whole_request(worker, attempt)
    try:
        if agent.context:
            return await Compactor(worker, attempt, agent.context).ask(request)
        return await ask(worker, attempt, request)
    except ProviderError as error:
        if error.retryable and session.run.attempts < worker.timing.model_attempts:
            delay = _backoff(error, session.run.attempts, worker.timing)
            delay = max(min(delay, attempt.seconds_left - (time.monotonic() - began)), 0.001)
            raise RetryLaterError(error.failure, delay) from None
        raise


def _backoff(error: ProviderError, attempts: int, timing: Timing) -> float:
    if error.retry_after:
        return min(error.retry_after, LONGEST_RETRY_AFTER)
    delay: float = min(timing.retry_delay * 2 ** min(attempts - 1, 32), LONGEST_BACKOFF)
    return delay * random.uniform(0.75, 1.25)


async def _commit_reply(
    worker: WorkerContext, step: StepInput, attempt: Attempt, reply: ModelReply, eager: EagerCalls
) -> tuple[StepResult | Failure, EagerCalls]:
    """Commit the reply. Hooks are asked about the calls that would go on, outside the commit."""
    hooks, denials = worker.hooks(attempt.agent), dict[str, ToolResultPart | None]()
    is_guarded = hooks.has("before_tool")

    def accept(tx: Transaction) -> tuple[StepResult | Failure, EagerCalls]:
        unvetted = []

        def validate(call: ToolCallPart) -> CallDecision:
            decision = validate_call(worker, attempt.agent, call)
            if not is_guarded or call.name == FINISH or isinstance(decision, ToolResultPart):
                return decision
            if call.call_id not in denials:
                unvetted.append(call)
            return denials.get(call.call_id) or decision

        _accept(worker, step, attempt, reply, validate, tx)
        if unvetted:
            raise _UnvettedError(unvetted)
        outcome = _stored_outcome(step, tx)
        if isinstance(outcome, Failure) or not _can_start_calls(attempt.agent, outcome, tx):
            return outcome, eager
        return outcome, eager.taken(worker, tx, CallsInput(fence=step.fence, calls=outcome.calls))

    while True:
        try:
            return await worker.commit(step.fence.session_id, accept)
        except _UnvettedError as error:
            async with eager.watch.until_stopped(0):
                for call in error.calls:
                    shown = as_validated(attempt.agent, worker.store.limits, call)
                    denials[call.call_id] = await hooks.before_tool(attempt.session, shown)


def _accept(
    worker: WorkerContext,
    step: StepInput,
    attempt: Attempt,
    reply: ModelReply,
    validate: CallValidator,
    tx: Transaction,
) -> None:
    limits, fence, number = worker.store.limits, step.fence, attempt.number
    tx.check_fence(fence)
    if error := unusable(reply, limits):
        model_reply.reject_reply(tx, fence, number, reply.usage, error.failure)
        return
    checker = worker.limit_checker(tx)
    if breach := checker.breach_by_price(reply.usage):
        model_reply.record_usage(tx, fence, number, reply.usage)
    else:
        message = model_reply.with_usable_call_ids(tx, reply.message, limits)
        breach = checker.breach_by_calls(model_reply.count_calls(message))
        terms = finish_options(attempt.agent, step.gates)
        model_reply.accept_reply(
            tx, fence, number, message, reply.usage, validate, terms, not breach
        )
    checker.end_for(breach)


def _catch_up(
    step: StepInput, eager: EagerCalls, tx: Transaction
) -> tuple[StepResult | Failure, EagerCalls]:
    return _stored_outcome(step, tx), eager.found_in(tx.head)


def _stored_outcome(step: StepInput, tx: Transaction) -> StepResult | Failure:
    """The step's delta. The calls and the next step are the latest, so a workflow can catch up."""
    run, head = run_for_fence(tx, step.fence), tx.head
    if run.error and run.status is RunStatus.FAILED:
        return run.error
    is_live = run.status is RunStatus.RUNNING
    done = tx.record(RecordKind.STEP, StepRecord, model_reply.step_key(run.id, step.step))
    moves_to = run.route if is_live and _has_moved(step, run) else None
    if is_live and not (done or head.step or moves_to):
        raise RetryLaterError(RunSupersededError("A rival attempt has the step.").failure)
    rows = (
        tx.read(Log.ROWS, Row, ((done.row, done.row + 1),)) if done and done.row is not None else []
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
