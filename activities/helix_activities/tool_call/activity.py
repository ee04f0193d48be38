"""A tool call: commit its start, run its body, and stage its result with its changes."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

from helix_activities.guardrails.results import check_result
from helix_activities.runtime.activity_context import RetryLaterError, retry_after
from helix_activities.runtime.cancellation import StopWatcher
from helix_activities.runtime.setups import agent_for_call
from helix_activities.runtime.worker_context import WorkerContext
from helix_activities.tool_call.body import Body, CallLostError, ReentryError
from helix_activities.tool_call.events import Emitter
from helix_temporal.core.activity_payloads import (
    CallsInput,
    CallsResult,
    ExpireInput,
    PendingToolCall,
    lanes_of,
)
from helix_temporal.core.errors import HelixError, RunSupersededError, SessionNotFoundError
from helix_temporal.core.policy import Policy
from helix_temporal.core.rules import reentry, tool_calls
from helix_temporal.core.rules.late_answers import record_late_result
from helix_temporal.core.rules.model_request import Attempt
from helix_temporal.core.rules.model_retry import LONGEST_SLEEP, Sleep
from helix_temporal.core.rules.reentry import FailedAttempt, RunningCall, Suspension
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.rules.timed_messages import fire_timer
from helix_temporal.core.rules.tool_calls import CallAttempt, StartedCall
from helix_temporal.core.session.head import Head
from helix_temporal.core.session.records import Fence, RunStatus, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.engine.protocol import RetryReason
from helix_temporal.stores import keys
from helix_temporal.stores.watchers import wait_for_wake

T = TypeVar("T")

RIVAL_WAIT = 60.0
"""Seconds for which one attempt holds its slot while another is running the call."""
CHECKS_PER_LEASE = 6
RELEASE_PATIENCE = 2.0
"""Seconds that a stopping worker waits for the store. Its lease's end frees its calls too."""


@dataclass(frozen=True)
class EagerCalls:
    """Calls that were started in their reply's commit, for the same activity to run."""

    watcher: StopWatcher
    attempt: CallAttempt
    is_worker_stopping: Callable[[], bool]
    begin_next: Callable[[Transaction], Attempt | None]
    """A rule for the commit of each result, which may begin the next step's request."""
    started: Mapping[str, StartedCall | CallAttempt | Sleep | None] = field(default_factory=dict)

    def start(self, tx: Transaction, fence: Fence, call_ids: list[str], policy: Policy) -> Self:
        """Start these calls in `tx`."""
        started = {c: tool_calls.begin_call(tx, fence, c, self.attempt, policy) for c in call_ids}
        return replace(self, started=started)

    def found_in(self, head: Head) -> Self:
        """Recover the calls that it started in a commit whose acknowledgement was lost."""
        nonce = self.attempt.nonce
        return replace(self, started={call.id: None for call in head.calls if call.nonce == nonce})


async def run_calls(
    worker: WorkerContext, request: CallsInput, eager: EagerCalls | None = None
) -> CallsResult:
    """Run calls side by side, and those that take the state one after another."""

    async def in_order(lane: Sequence[PendingToolCall]) -> list[RunStatus]:
        return [await _run_call(worker, request.fence, call.call_id, eager) for call in lane]

    if len(lanes := lanes_of(request.calls)) == 1:
        return CallsResult.of(await in_order(lanes[0]))
    # No lane is cut short by another's error: that could leave a call's outcome unknown.
    statuses: list[RunStatus] = []
    for ended in await asyncio.gather(*map(in_order, lanes), return_exceptions=True):
        if isinstance(ended, BaseException):
            raise ended
        statuses += ended
    return CallsResult.of(statuses)


async def expire_call(worker: WorkerContext, request: ExpireInput) -> None:
    """Time a call out, or deliver a timed message, if this opening is still waiting."""

    def expire(tx: Transaction) -> SessionRecord | None:
        deadline = tx.session.deadlines.get(request.opening)
        is_same_wait = deadline and request.deadline in (None, deadline.timestamp())
        if is_same_wait and tx.session.incarnation == request.incarnation:
            if request.opening in tx.head.event_waits:
                return tx.session
            fire_timer(tx, request.opening)
        return None

    with suppress(SessionNotFoundError):
        if awaits_event := await worker.commit(request.session_id, expire):
            await worker.dispatcher.mail.attend(awaits_event, fired=[request.opening])


async def _run_call(
    worker: WorkerContext, fence: Fence, call_id: str, eager: EagerCalls | None
) -> RunStatus:
    if eager and call_id not in eager.started and eager.is_worker_stopping():
        # The grace period may end in this call. The next attempt leaves it to another worker.
        stopping = HelixError("The worker is stopping.", retryable=True)
        raise RetryLaterError(stopping.failure, is_routine=True)
    started = eager.started.get(call_id) if eager else None
    with (
        nullcontext(eager.attempt) if eager else worker.call_attempt() as attempt,
        StopWatcher(worker, fence, eager.watcher if eager and started else None) as watcher,
    ):
        dead = None
        while not isinstance(started, StartedCall):
            begin = partial(
                tool_calls.begin_call,
                fence=fence,
                call_id=call_id,
                attempt=attempt,
                policy=worker.policy,
                dead=dead,
            )
            started, status = await _while_live(worker, fence, begin)
            if started is None:
                return status
            if isinstance(started, CallAttempt):
                dead = await _await_rival(worker, fence, call_id, started)
            elif isinstance(started, Sleep):
                raise retry_after(started)
        return await _run_started(worker, fence, started, attempt.nonce, watcher, eager)


async def _await_rival(
    worker: WorkerContext, fence: Fence, call_id: str, rival: CallAttempt
) -> CallAttempt | None:
    """Wait while another attempt runs the call. Gives that attempt if it turns out to be dead."""
    store, deadline = worker.store, time.monotonic() + RIVAL_WAIT

    def is_running(tx: Transaction) -> bool:
        return tx.session.is_live(fence) and tool_calls.running_attempt(tx, call_id) == rival

    with store.transactor.stream.watch(keys.session_key(fence.session_id)) as changed:
        while await store.transactor.read(fence.session_id, is_running):
            if await is_dead(worker, rival):
                return rival
            if time.monotonic() > deadline:
                waiting = HelixError(RetryReason.RIVAL.value, retryable=True)
                raise RetryLaterError(waiting.failure, is_routine=True)
            await wait_for_wake(changed, worker.timing.heartbeat_timeout / CHECKS_PER_LEASE)
    return None


async def is_dead(worker: WorkerContext, attempt: CallAttempt) -> bool:
    """Whether an attempt has ended on this worker, or has gone down with another."""
    if attempt.worker == worker.id:
        return attempt.nonce not in worker.live_nonces
    return await worker.store.leases.is_dead(attempt.worker or "")


async def _run_started(
    worker: WorkerContext,
    fence: Fence,
    started: StartedCall,
    nonce: str,
    watcher: StopWatcher,
    eager: EagerCalls | None,
) -> RunStatus:
    call_id, body, outcome = started.call.id, None, None
    emitter = Emitter(worker.store, fence, call_id, nonce)
    wake_up = None
    running, denial, unfinished = RunningCall(fence, call_id, nonce), None, None
    try:
        try:
            body = Body(worker, await agent_for_call(worker, started), started, running, emitter)
            async with watcher.until_stopped(started.seconds_left):
                with worker.quick_tools.timing(started.session.active_agent, started.part.name):
                    outcome = await body.run()
        except ReentryError as error:
            unfinished = error.reason
        except CallLostError:
            pass
        finally:
            await emitter.close()
        if outcome:
            wake_up = body.wake_ups.change if body and not outcome[0].is_error else None
            result, denial = await check_result(worker, started, outcome[0])
            outcome = result, *outcome[1:]
    except (Exception, asyncio.CancelledError) as error:
        release = partial(
            tool_calls.release_call,
            fence=fence,
            call_id=call_id,
            nonce=nonce,
            reached_body=bool(body and body.is_reached),
        )
        limit = None if isinstance(error, Exception) else RELEASE_PATIENCE
        with suppress(HelixError, TimeoutError):
            async with asyncio.timeout(limit):
                await _while_live(worker, fence, release)
        raise

    def finish(tx: Transaction) -> tuple[RunStatus | None, Attempt | None]:
        if outcome and tx.session.incarnation == started.session.incarnation:
            record_late_result(tx, outcome[0])
        if tx.session.is_live(fence):
            emitter.drain_into(tx)
            if outcome:
                tool_calls.finish_call(tx, fence, nonce, *outcome, wake_up)
            elif isinstance(unfinished, Suspension):
                reentry.suspend_call(tx, running, unfinished)
            elif unfinished:
                reentry.back_off_call(tx, running, unfinished)
        if denial and tx.session.is_live(fence):
            fail_run(tx, fence, denial)
        early = eager.begin_next(tx) if eager else None
        with suppress(RunSupersededError):  # That must not undo the late result.
            return tx.run_for_fence(fence).status, early
        return None, None

    status, early = await worker.commit(fence.session_id, finish)
    if eager and early:
        worker.early_attempts.keep(early, is_stale=eager.watcher.is_woken)
    if body and body.has_straggler:
        worker.stragglers.start((nonce, call_id), partial(_record_straggler, worker, started, body))
    if status is None:
        raise RunSupersededError(f"Run {fence.run_id} is gone, or has another workflow now.")
    if isinstance(unfinished, FailedAttempt) and status is RunStatus.RUNNING:
        raise retry_after(Sleep(tool_calls.BACKING_OFF, min(unfinished.wait, LONGEST_SLEEP)))
    return status


async def _record_straggler(worker: WorkerContext, started: StartedCall, body: Body) -> None:
    if result := await body.straggler_result():
        result, _ = await check_result(worker, started, result)

    def record(tx: Transaction) -> None:
        if result and tx.session.incarnation == started.session.incarnation:
            record_late_result(tx, result)

    with suppress(HelixError):
        await worker.commit(started.session.id, record)


async def _while_live(
    worker: WorkerContext, fence: Fence, rule: Callable[[Transaction], T]
) -> tuple[T | None, RunStatus]:
    """Apply `rule` if the run is live, and give the run's status."""

    def apply(tx: Transaction) -> tuple[T | None, RunStatus]:
        value = rule(tx) if tx.session.is_live(fence) else None
        return value, tx.run_for_fence(fence).status

    return await worker.commit(fence.session_id, apply)
