"""A tool call on a worker: its start is committed before its body runs, and its result after."""

from collections.abc import Sequence

from helix_temporal.core.messages import CallError, ToolResultPart
from helix_temporal.core.rules.step_advance import settle
from helix_temporal.core.rules.step_results import announce, cut_short, put_call, stage
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.events import Custom
from helix_temporal.core.session.head import Call
from helix_temporal.core.session.records import Fence
from helix_temporal.core.transaction.commit import Commit, Snapshot, StateChange

IDEMPOTENT_ATTEMPTS = 3


def start_call(commit: Commit, fence: Fence, call_id: str, nonce: str) -> Call | None:
    """Give the call if the attempt named `nonce` may run its body.

    Another nonce means that an earlier attempt got as far as the body and then died or froze.
    """
    call = _unanswered(commit, fence, call_id)
    if call is None or call.nonce == nonce:
        return call
    if call.attempts >= (IDEMPOTENT_ATTEMPTS if call.placement.idempotent else 1):
        lost = cut_short(call, CallError.OUTCOME_UNKNOWN, "The worker stopped during this call.")
        stage(commit, call, lost)
        settle(commit)
        return None
    call = replace(announce(commit, call), nonce=nonce, attempts=call.attempts + 1, emitted=0)
    put_call(commit, call)
    return call


def finish_call(
    commit: Commit,
    fence: Fence,
    nonce: str,
    result: ToolResultPart,
    state: StateChange | None,
    files: Snapshot | None = None,
) -> None:
    """Stage a result with its changes, unless a later attempt has taken the call over."""
    call = _unanswered(commit, fence, result.call_id)
    if call is None or call.nonce != nonce:
        return
    if state:
        commit.change_state(state)
    if files:
        commit.change_files(files)
    stage(commit, call, result)
    settle(commit)


def give_up_call(commit: Commit, fence: Fence, call_id: str, code: CallError, cause: str) -> None:
    """Answer a call that no worker will finish."""
    if call := _unanswered(commit, fence, call_id):
        stage(commit, call, cut_short(call, code, cause))
        settle(commit)


def emit_custom(
    commit: Commit, fence: Fence, call_id: str, nonce: str, first: int, events: Sequence[Custom]
) -> None:
    """Write a running call's events, numbered from `first`, leaving out those already written."""
    call = _unanswered(commit, fence, call_id)
    if call is None or call.nonce != nonce:
        return
    for event in events[call.emitted - first :]:
        commit.emit(event)
    put_call(commit, replace(call, emitted=first + len(events)))


def _unanswered(commit: Commit, fence: Fence, call_id: str) -> Call | None:
    commit.hold(fence)
    return next((call for call in commit.head.runnable if call.id == call_id), None)
