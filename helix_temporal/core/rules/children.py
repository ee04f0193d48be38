"""A parent's view of its children, and the calls that wait for them."""

from typing import Any

from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode, InvalidInputError
from helix_temporal.core.messages import CallError, ToolResultPart
from helix_temporal.core.rules.step_results import stage
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.head import Call, Child, SessionStatus
from helix_temporal.core.session.records import Parent, SessionRecord
from helix_temporal.core.transaction.commit import Commit

UNFINISHED = (SessionStatus.ACTIVE, SessionStatus.PAUSED)


def refuse_if_child(session: SessionRecord) -> None:
    """A child's history is part of its parent's, so only the parent may change its course."""
    if session.parent:
        raise InvalidInputError(
            f"Session {session.id!r} is a child of {session.parent.session_id!r}. Act on the top "
            "of the tree instead, or on a branch of the child."
        )


def blank_child(commit: Commit, agent: str, incarnation: str, parent: Parent) -> SessionRecord:
    """The record of a child that is yet to be created."""
    return SessionRecord(
        id=ids.child_id(commit.session.id, incarnation),
        incarnation=incarnation,
        app=commit.session.app,
        agent=agent,
        owner=commit.session.owner,
        created_at=commit.now,
        updated_at=commit.now,
        parent=parent,
    )


def put_child(commit: Commit, child: Child) -> None:
    """Write a changed child back."""
    others = commit.head.children
    children = tuple(child if other.session_id == child.session_id else other for other in others)
    if children != others:
        commit.update_head(children=children)


def look_at_children(commit: Commit) -> None:
    """Bring the view up to date with what this commit has done to them."""
    for child in commit.head.children:
        if draft := commit.tree.get(child.session_id):
            now = draft.session
            changes = {"status": now.status, "error": now.error, "queue": now.queue}
            put_child(commit, replace(child, head=now.head, **changes))


def resolve_calls(commit: Commit) -> None:
    """Give each call whose child has come to rest its result."""
    at_rest = {c.session_id: c for c in commit.head.awaited if c.status not in UNFINISHED}
    commit.relatives(at_rest)
    for call in commit.head.calls:
        if call.awaits_child and (child := at_rest.get(call.child or "")):
            result = call.part.answer(status_of(commit, child)) if child.name else None
            stage(commit, call, result or _subagent_result(commit, call, child))


def status_of(commit: Commit, child: Child, *, brief: bool = False) -> dict[str, Any]:
    """What a model is told of a companion."""
    words = {SessionStatus.ACTIVE: "running", SessionStatus.PAUSED: "waiting_for_user"}
    status = "terminated" if child.terminated else words.get(child.status, child.status.value)
    facts: dict[str, Any] = {"name": child.name, "agent": child.agent, "status": status}
    if brief or child.terminated:
        return facts
    if child.status is SessionStatus.INTERRUPTED:
        facts["message"] = "It was interrupted. Use companion__sendMessage to have it carry on."
    elif child.error:
        facts["error"] = {"code": child.error.code.value, "message": child.error.message}
    elif child.status is SessionStatus.COMPLETED:
        facts["result"] = _output(commit, child)
    return facts


def _subagent_result(commit: Commit, call: Call, child: Child) -> ToolResultPart:
    if child.status is SessionStatus.COMPLETED:
        return call.part.answer(_output(commit, child))
    if child.error is None:
        return call.part.error(CallError.RUN_STOPPED, "The sub-agent was stopped before its end.")
    if child.error.code is ErrorCode.FRAMEWORK_DEPTH_LIMIT:
        commit.update_head(turn=replace(commit.head.turn, too_deep=True))
    text = f"The sub-agent failed ({child.error.code}): {child.error.message}"
    return call.part.error(CallError.CHILD_FAILED, text)


def _output(commit: Commit, child: Child) -> Any:
    [draft], output = commit.relatives([child.session_id]), child.head.turn.output
    return draft.whole(output).value if output else None
