"""How every call of the open step comes to exactly one result, and then to its row."""

from helix_temporal.core.messages import CallError, Message, NotExecuted, ToolResultPart
from helix_temporal.core.planner import row_rank
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.events import ToolEnd, ToolStart
from helix_temporal.core.session.head import Call
from helix_temporal.core.session.records import Marker, Side
from helix_temporal.core.transaction.commit import Commit

MAY_HAVE_RUN = "The outcome is unknown: the call may or may not have taken effect."


def put_call(commit: Commit, call: Call) -> None:
    """Write a changed call back to the open step."""
    assert commit.head.step
    calls = tuple(call if other.id == call.id else other for other in commit.head.calls)
    commit.update_head(step=replace(commit.head.step, calls=calls))


def announce(commit: Commit, call: Call) -> Call:
    """Write the call's `tool_start`, once."""
    if not call.announced:
        client = bool(call.wait and call.wait.kind == "client")
        commit.emit(ToolStart(call_id=call.id, name=call.part.name, call=call.part, client=client))
    return replace(call, announced=True)


def stage(commit: Commit, call: Call, result: ToolResultPart) -> None:
    """Give a call its result."""
    assert call.result is None
    call = announce(commit, call)
    result = blob_refs.shrink_part(result, commit.blobs)
    put_call(commit, replace(call, result=result))
    commit.emit(ToolEnd(call_id=call.id, name=call.part.name, result=result))


def cut_short(
    call: Call, code: CallError, cause: str, reason: NotExecuted | None = None
) -> ToolResultPart:
    """The result of a call that won't finish. It never lets the model take a deed as undone."""
    if call.nonce is None:
        if reason:
            return call.part.not_executed(reason, cause)
        return call.part.error(code, f"{cause} The call did not run.")
    if call.placement.idempotent:
        return call.part.error(code, f"{cause} The call did not finish, and is safe to repeat.")
    if code in (CallError.NOT_EXECUTED, CallError.NO_WORKER):
        code = CallError.OUTCOME_UNKNOWN
    return call.part.error(code, f"{cause} {MAY_HAVE_RUN}")


def close_step(commit: Commit) -> None:
    """Turn the staged results into rows. This is what consumes a timeout."""
    for call in commit.head.calls:
        if call.timed_out:
            stage(commit, call, _timeout(call))
    winner = commit.head.step.winner if commit.head.step else None
    for call in sorted(commit.head.calls, key=lambda call: row_rank(call.result, winner)):
        assert call.result
        row = commit.append(Message.tool(call.result))
        if call.wait:
            marker = Marker(at=commit.now, timed_out=call.timed_out)
            commit.records[Side.MARKER, str(row.position)] = marker
            commit.update(oldest_marker=commit.session.oldest_marker or commit.now)
        if call.timed_out:
            recheck_late_answers(commit)
    commit.update_head(step=None, children=tuple(c for c in commit.head.children if c.name))


def abandon_step(
    commit: Commit, code: CallError, cause: str, reason: NotExecuted | None = None
) -> None:
    """Close the open step, if there is one, without waiting. Finished calls keep their results."""
    for call in commit.head.calls:
        if call.result is None and not call.timed_out:
            stage(commit, call, cut_short(call, code, cause, reason))
    if commit.head.step:
        commit.update_head(turn=replace(commit.head.turn, was_cut_short=True))
        close_step(commit)


def recheck_late_answers(commit: Commit) -> None:
    """After a change to the history that may make a late answer undelivered once more."""
    if commit.session.late_answers == "delivered":
        commit.update(late_answers="unchecked")


def _timeout(call: Call) -> ToolResultPart:
    assert call.wait
    text = f"The call timed out: nobody answered within {call.wait.timeout:g} s."
    if call.wait.kind == "approval":
        text += " It needed approval, so it did not run."
    return call.part.error(CallError.TIMEOUT, text)
