"""The calls with which a model starts children and talks to them. They need no activity."""

from dataclasses import dataclass
from enum import StrEnum

from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError
from helix_temporal.core.messages import CallError, Message
from helix_temporal.core.rules import inbox, run_stop
from helix_temporal.core.rules.children import (
    UNFINISHED,
    blank_child,
    look_at_children,
    put_child,
    resolve_calls,
    status_of,
)
from helix_temporal.core.rules.run_start import begin_turn, create
from helix_temporal.core.rules.step_results import announce, put_call, stage
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.head import Call, Child, SessionStatus
from helix_temporal.core.session.records import ChildRecord, Log, Parent, Route, Side
from helix_temporal.core.transaction.commit import Commit


class Action(StrEnum):
    """What a call asks for. Those on companions have their tools' names."""

    DELEGATE = "subagent"
    SPAWN = "companion__spawnAgent"
    SEND = "companion__sendMessage"
    WAIT = "companion__waitForResult"
    STATUS = "companion__getChildStatus"
    TERMINATE = "companion__terminateChild"
    LIST = "companion__listChildren"


@dataclass(frozen=True)
class Errand:
    """A call about a child, with valid arguments."""

    action: Action
    agent: str = ""
    name: str = ""
    message: str = ""
    route: Route | None = None
    """Where a run of `agent` goes: to its parent's version."""


class _RefusedError(Exception):
    """Becomes the call's result."""

    def __init__(self, text: str, code: CallError = CallError.INVALID_ARGUMENTS) -> None:
        super().__init__(text)
        self.code = code


def run_errand(commit: Commit, call: Call, errand: Errand) -> None:
    """Answer the call, or have it wait for a child. Raises if the run must fail."""
    put_call(commit, call := announce(commit, call))
    try:
        _run(commit, call, errand)
    except _RefusedError as refusal:
        stage(commit, call, call.part.error(refusal.code, str(refusal)))


def _run(commit: Commit, call: Call, errand: Errand) -> None:
    if errand.action is Action.LIST:
        listed = [status_of(commit, c, brief=True) for c in commit.head.children if c.name]
        stage(commit, call, call.part.answer(listed))
        return
    if errand.action is Action.DELEGATE:
        # With a nonce, a call that is cut short doesn't claim that nothing ran.
        _await(commit, replace(call, nonce=call.id), _spawn(commit, call, errand))
        return
    if errand.action is Action.SPAWN:
        _make_room(commit, errand.name)
        _spawn(commit, call, errand)
    companion = _companion(commit, errand.name)
    if errand.action is Action.WAIT:
        _await(commit, call, companion.session_id)
        return
    if errand.action is Action.SEND:
        _send(commit, companion, errand.message)
    elif errand.action is Action.TERMINATE:
        run_stop.dismiss(*commit.relatives([companion.session_id]))
        put_child(commit, replace(companion, terminated=True))
    look_at_children(commit)
    status = status_of(
        commit, _companion(commit, errand.name), brief=errand.action != Action.STATUS
    )
    stage(commit, call, call.part.answer(status))


def _await(commit: Commit, call: Call, child_id: str) -> None:
    put_call(commit, replace(call, child=child_id))
    commit.update_run(awaits=True)


def _companion(commit: Commit, name: str) -> Child:
    if found := next((child for child in commit.head.children if child.name == name), None):
        return found
    raise _RefusedError(f"There is no companion {name!r}. {Action.LIST} names them.")


def _make_room(commit: Commit, name: str) -> None:
    resolve_calls(commit)  # No call may go on waiting for a child that is dropped here.
    children = commit.head.children
    for child in children:
        if child.name == name and not child.terminated:
            status = status_of(commit, child, brief=True)["status"]
            raise _RefusedError(
                f"Companion {name!r} exists already, and is {status}. Use {Action.SEND} to have "
                "it carry on, or choose another name."
            )
    is_full = len(children) >= commit.limits.children
    kept = (c for c in children if not c.terminated or not (is_full or c.name == name))
    commit.update_head(children=tuple(kept))


def _spawn(commit: Commit, call: Call, errand: Errand) -> str:
    assert errand.route
    session, name = commit.session, errand.name or None
    depth = _check_limits(commit)
    incarnation = ids.short_hash(f"{session.incarnation}:{call.id}", 12)
    row = session.lengths[Log.ROWS] - 1
    parent = Parent(session_id=session.id, call_id=call.id, row=row, name=name, depth=depth)
    child = commit.adopt(blank_child(commit, errand.agent, incarnation, parent))
    create(child, None)
    begin_turn(child, Message.user(errand.message), errand.route)
    child.is_launched = True
    view = Child(session_id=child.session.id, agent=errand.agent, name=name, head=child.head)
    commit.update_head(children=(*commit.head.children, view))
    commit.records[Side.CHILD, view.session_id] = ChildRecord()
    return view.session_id


def _check_limits(commit: Commit) -> int:
    """Gives the new child's depth."""
    parent, limits, turn = commit.session.parent, commit.limits, commit.head.turn
    depth = parent.depth + 1 if parent else 1
    problem = f"Agents may be nested only {limits.child_depth} deep (the limit child_depth)."
    if commit.before.head.turn.too_deep:
        # Were it only refused, an agent that calls itself would try max_steps times at each level.
        raise HelixError(f"{problem} This one went on delegating.", ErrorCode.FRAMEWORK_DEPTH_LIMIT)
    if depth > limits.child_depth:
        commit.update_head(turn=replace(turn, too_deep=True))
        text = f"{problem} Do the work without delegating ({ErrorCode.FRAMEWORK_DEPTH_LIMIT})."
        raise _RefusedError(text, CallError.LIMIT_EXCEEDED)
    if sum(not child.terminated for child in commit.head.children) >= limits.children:
        text = f"A session may have only {limits.children} children at once (the limit children)."
        raise _RefusedError(text, CallError.LIMIT_EXCEEDED)
    return depth


def _send(commit: Commit, companion: Child, text: str) -> None:
    if companion.terminated:
        raise _RefusedError(f"Companion {companion.name!r} was terminated. Spawn another.")
    [child] = commit.relatives([companion.session_id])
    is_busy, message = child.session.status in UNFINISHED, Message.user(text)
    if is_busy or child.session.queue:
        try:
            inbox.enqueue(child, message, "queue")
        except LimitExceededError as error:
            raise _RefusedError(str(error), CallError.LIMIT_EXCEEDED) from None
        if not is_busy:
            inbox.start_next(child)
    else:
        is_interrupted = child.session.status is SessionStatus.INTERRUPTED
        begin_turn(child, message, child.route(), "resume" if is_interrupted else "turn")
    child.is_launched |= not is_busy
