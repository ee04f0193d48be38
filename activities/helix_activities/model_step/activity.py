"""The model step: commit a request, stream the reply, commit that, and report the outcome."""

import asyncio
import dataclasses
from contextlib import suppress
from functools import partial

from helix_activities.guardrails.history import check_client_output, check_history
from helix_activities.guardrails.replies import check_reply
from helix_activities.model_step.compaction import Compactor
from helix_activities.model_step.permit import PauseError, StepPermit, ThrottledError
from helix_activities.model_step.request import StepAttempt, ask, prepare, whole_request
from helix_activities.model_step.retries import back_off_or_fail, release_if_stopping
from helix_activities.model_step.review import review_session
from helix_activities.model_step.sent import RecordedReply
from helix_activities.model_step.validate_calls import decide_call, validated_reply
from helix_activities.runtime.activity_context import (
    ActivityContext,
    ActivityFailedError,
    RetryLaterError,
    retry_after,
)
from helix_activities.runtime.cancellation import StopWatcher
from helix_activities.runtime.worker_context import WorkerContext
from helix_activities.tool_call.activity import EagerCalls, run_calls
from helix_temporal.core.activity_payloads import CallsInput, StepInput, StepResult
from helix_temporal.core.errors import Failure, ProviderError, RunSupersededError
from helix_temporal.core.rules.early_request import begin_early, withdraw_attempt
from helix_temporal.core.rules.model_reply import DecisionsRequiredError, Reply, accept_reply
from helix_temporal.core.rules.model_request import (
    Attempt,
    Review,
    ReviewRequest,
    UncheckedOutput,
    begin_step,
)
from helix_temporal.core.rules.model_retry import Sleep
from helix_temporal.core.rules.step_outcome import eager_call_ids, step_outcome
from helix_temporal.core.rules.throttling import PermitRequest, throttled_outcome
from helix_temporal.core.serialization import replace
from helix_temporal.core.transaction.commit import Transaction

_Begun = Attempt | Sleep | PermitRequest | UncheckedOutput | ReviewRequest | None
_Outcome = tuple[StepResult | Failure | None, EagerCalls]


class _CodingStepError(Exception):
    """The step is a coding agent's. Its first commit finds that out, which costs others no read."""


async def run_llm_step(
    worker: WorkerContext, step: StepInput, context: ActivityContext
) -> StepResult:
    """Make the step's model request, or run its program, unless the store has its outcome."""
    with suppress(_CodingStepError):
        return await _run_step(worker, step, context)
    from helix_activities.coding_turn.activity import run_coding_turn

    return await run_coding_turn(worker, step)


async def _run_step(worker: WorkerContext, step: StepInput, context: ActivityContext) -> StepResult:
    def begin_next(tx: Transaction) -> Attempt | None:
        if context.is_worker_stopping() or worker.early_attempts.is_paused:
            return None
        return begin_early(tx, step, worker.policy)

    with StopWatcher(worker, step.fence) as watcher, worker.call_attempt() as call_attempt:
        outcome = None
        eager = EagerCalls(watcher, call_attempt, context.is_worker_stopping, begin_next)
        with suppress(RunSupersededError):
            try:
                reply = await _get_reply(worker, step, context, watcher)
            except ThrottledError as wait:
                return throttled_outcome(step, wait.seconds)
            if reply:
                outcome, eager = await _commit_reply(worker, step, *reply, eager)
        if not outcome:
            # After a reply, this may be how we learn that its commit has started calls.
            catch_up = partial(_catch_up, step, eager)
            outcome, eager = await worker.commit(step.fence.session_id, catch_up)
        if not outcome:
            raise RetryLaterError(RunSupersededError("A rival attempt has the step.").failure)
        if isinstance(outcome, Failure):
            raise ActivityFailedError(outcome)
        if eager.started:
            ran = await run_calls(worker, CallsInput(fence=step.fence, calls=outcome.calls), eager)
            names = tuple(call.name for call in outcome.calls)
            begun = worker.early_attempts.number_for(step.fence)
            return replace(outcome, calls=(), ran_tools=names, begun=begun, status=ran.status)
    return outcome


async def _get_reply(
    worker: WorkerContext, step: StepInput, context: ActivityContext, watcher: StopWatcher
) -> tuple[StepAttempt, RecordedReply] | None:
    """Begin and make the request, if one is due. Only this much holds a rate limit's permit."""
    permit = StepPermit(worker)
    async with permit.in_use():
        if not (begun := await _begin(worker, step, context, watcher, permit)):
            return None
        try:
            return await _request(worker, begun, watcher)
        except PauseError as pause:
            await permit.pause(begun, pause.tried)
    raise ThrottledError(0)  # Beginning again is what joins the line.


async def _begin(
    worker: WorkerContext,
    step: StepInput,
    context: ActivityContext,
    watcher: StopWatcher,
    permit: StepPermit,
) -> Attempt | None:
    """Commit a model request. The application's code runs between transactions."""
    early = worker.early_attempts.take(step.fence)
    # An earlier attempt at this activity, on another worker, would have superseded it.
    if early and context.attempt == 1 and (fresh := early.if_fresh(step.step)):
        return await check_history(worker, fresh, watcher)
    # A request that was begun early, here or on another worker, and surely has not been made.
    unmade = step.begun if context.is_surely_first else None
    unmade = unmade or (early.number if early else None)
    review = Review()

    def begin(tx: Transaction) -> _Begun:
        agent = worker.agents.get(tx.session.active_agent)
        if agent and agent._runs_a_program and tx.session.is_live(step.fence):
            raise _CodingStepError
        if unmade:
            withdraw_attempt(tx, step.fence, unmade)
        return begin_step(tx, step, worker.policy, review=review, has_permit=permit.is_held)

    while True:
        begun = await worker.commit(step.fence.session_id, begin)
        if isinstance(begun, Sleep):
            raise retry_after(begun)
        if isinstance(begun, PermitRequest):
            await permit.take(begun)
            continue
        if isinstance(begun, UncheckedOutput):
            await check_client_output(worker, begun, watcher)
            continue
        if not isinstance(begun, ReviewRequest):
            return begun and await check_history(worker, begun, watcher)
        async with watcher.until_stopped():
            review = await review_session(worker, begun)


async def _request(
    worker: WorkerContext, begun: Attempt, watcher: StopWatcher
) -> tuple[StepAttempt, RecordedReply] | None:
    """Make the request. `None` if the run has ended, by this request's failure or otherwise."""
    try:
        async with watcher.until_stopped(begun.seconds_left):
            attempt = await prepare(worker, begun)
            request = await whole_request(worker, attempt)
            async with attempt.models.in_use():
                if settings := attempt.agent.context:
                    return attempt, await Compactor(worker, attempt, settings).ask(request)
                return attempt, await ask(worker, attempt, request)
    except ProviderError as error:
        await back_off_or_fail(worker, begun, error)
    except asyncio.CancelledError:
        await release_if_stopping(worker, begun)
        raise
    return None


async def _commit_reply(
    worker: WorkerContext,
    step: StepInput,
    attempt: StepAttempt,
    sent: RecordedReply,
    eager: EagerCalls,
) -> _Outcome:
    """Predicates and hooks are asked once, outside the transaction, about the calls that go on."""
    if isinstance(passed := await check_reply(worker, attempt, sent, eager.watcher), Failure):
        reply = Reply(sent.message, sent.usage, failure=passed)
    else:
        reply = await validated_reply(worker, attempt, passed, step.gates)
        reply = dataclasses.replace(reply, sent=sent.sent)
    quick = {c.name for c in reply.message.calls if worker.may_run_eagerly(attempt.agent, c.name)}

    def accept(tx: Transaction) -> _Outcome:
        accept_reply(tx, step.fence, attempt.number, reply, worker.policy)
        outcome = step_outcome(tx, step)
        # What is left of a stopping worker's grace period may be too little for a call.
        if not isinstance(outcome, StepResult) or eager.is_worker_stopping():
            return outcome, eager
        call_ids = eager_call_ids(tx, outcome, quick)
        return outcome, eager.start(tx, step.fence, call_ids, worker.policy)

    while True:
        try:
            return await worker.commit(step.fence.session_id, accept)
        except DecisionsRequiredError as required:
            async with eager.watcher.until_stopped(0):
                for position, call in required.calls.items():
                    reply.decisions[position] = await decide_call(worker, attempt, call)


def _catch_up(step: StepInput, eager: EagerCalls, tx: Transaction) -> _Outcome:
    return step_outcome(tx, step), eager.found_in(tx.head)
