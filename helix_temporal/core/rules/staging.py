"""How every call of the open step comes to exactly one result, and then to its row."""

from helix_temporal.core import previews
from helix_temporal.core.commit import Commit
from helix_temporal.core.data import replace
from helix_temporal.core.events import ToolEnd, ToolStart
from helix_temporal.core.messages import CallError, Message, ToolResultPart
from helix_temporal.core.records import Call, OpenStep

MAY_HAVE_RUN = "The outcome is unknown: the call may or may not have taken effect."


def put_call(commit: Commit, call: Call) -> None:
    """Write a changed call back to the open step."""
    assert commit.head.step
    calls = tuple(call if other.id == call.id else other for other in commit.head.step.calls)
    commit.update_head(step=replace(commit.head.step, calls=calls))


def announce(commit: Commit, call: Call) -> Call:
    """Write the call's `tool_start`, once."""
    if not call.announced:
        commit.emit(ToolStart(call_id=call.id, name=call.part.name, call=call.part))
    return replace(call, announced=True)


def stage(commit: Commit, call: Call, result: ToolResultPart) -> None:
    """Give a call its result."""
    assert call.result is None
    call = announce(commit, call)
    result = previews.shrink_part(result, commit.blobs)
    put_call(commit, replace(call, result=result))
    commit.emit(ToolEnd(call_id=call.id, name=call.part.name, result=result))


def cut_short(call: Call, code: CallError, cause: str) -> ToolResultPart:
    """The result of a call that won't finish. It never lets the model take a deed as undone."""
    if call.nonce is None:
        return call.part.error(code, f"{cause} The call did not run.")
    if call.placement.idempotent:
        return call.part.error(code, f"{cause} The call did not finish, and is safe to repeat.")
    if code in (CallError.NOT_EXECUTED, CallError.NO_WORKER):
        code = CallError.OUTCOME_UNKNOWN
    return call.part.error(code, f"{cause} {MAY_HAVE_RUN}")


def close_step(commit: Commit, step: OpenStep) -> None:
    """Turn the staged results into rows, in call order."""
    for call in step.calls:
        assert call.result
        commit.append(Message.tool(call.result))
    commit.update_head(step=None)


def abandon_step(commit: Commit, code: CallError, cause: str) -> None:
    """Close the open step, if there is one, without waiting. Finished calls keep their results."""
    if not commit.head.step:
        return
    for call in commit.head.step.calls:
        if call.result is None:
            stage(commit, call, cut_short(call, code, cause))
    close_step(commit, commit.head.step)
