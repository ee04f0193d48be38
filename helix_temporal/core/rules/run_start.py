"""How a session begins, how a run claims it, and how a claim is undone or moved."""

from typing import TypedDict, Unpack

from helix_temporal.core import ids
from helix_temporal.core.errors import (
    AgentAlreadyRunningError,
    ErrorCode,
    Failure,
    HelixError,
)
from helix_temporal.core.messages import CallError, Message, NotExecuted
from helix_temporal.core.rules.children import refuse_if_child
from helix_temporal.core.rules.late_answers import deliver_late_answers
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.rules.step_results import abandon_step, recheck_late_answers
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import ranges
from helix_temporal.core.session.events import RunResumed, RunStarted
from helix_temporal.core.session.head import Progress, SessionStatus, Trace
from helix_temporal.core.session.ranges import Spans
from helix_temporal.core.session.records import Fence, Log, Route, RunRecord, SessionRecord, Side
from helix_temporal.core.transaction.commit import Commit, Snapshot, StateChange

CONTINUE = "Continue."


class Claim(TypedDict, total=False):
    """What else a claim may be told."""

    number: int
    """The run's number, if one was reserved."""
    from_checkpoint_id: str | None
    trace: Trace | None
    """That of the caller who queued its message."""


def refuse_if_stored(session: SessionRecord) -> None:
    """A new session needs an id that is free."""
    if session.revision:
        raise HelixError(f"Session {session.id!r} already exists.", ErrorCode.STATE_SESSION_EXISTS)


def create(commit: Commit, state: StateChange | None, files: Snapshot | None = None) -> None:
    """Give a new session its state, its files and its first checkpoint."""
    if state:
        commit.change_state(state)
    if files:
        commit.change_files(files)
    commit.checkpoint("created")


def begin_turn(
    commit: Commit, message: Message, route: Route, kind: ids.RunKind = "turn", **how: Unpack[Claim]
) -> None:
    """Claim the session, and append a user's message."""
    runs, is_paused = commit.head.runs, commit.session.status is SessionStatus.PAUSED
    how["trace"] = how.get("trace") or _new_trace(commit)
    claim(commit, "resume" if is_paused and kind == "turn" else kind, route, **how)
    redirect(commit, runs)
    hear(commit, message, runs)


def redirect(commit: Commit, runs: Spans) -> None:
    """Close the step that a new message has overtaken. `runs` are those from before it."""
    if commit.head.step:
        cause = "The user sent a new message first."
        abandon_step(commit, CallError.NOT_EXECUTED, cause, NotExecuted.UNPAIRED)
        commit.checkpoint("step", runs=runs)


def carry_on(commit: Commit, kind: ids.RunKind = "resume", **how: Unpack[Claim]) -> None:
    """Start a run on the history as it stands."""
    refuse_if_child(commit.session)
    claim(commit, kind, commit.route(), **how)
    deliver_late_answers(commit)
    count = commit.head.message_count
    is_answered = all(row.message.role == "assistant" for row in commit.rows(count - 1, count))
    if is_answered and not commit.head.step:
        commit.append(Message.user(CONTINUE, hidden=True))
    if commit.head.turn.is_complete:
        _count_afresh(commit)


def hear(commit: Commit, message: Message, runs: Spans) -> None:
    """Append a user's message, and keep the moment before it, when `runs` were the live ones."""
    deliver_late_answers(commit)
    moment = replace(commit.head, runs=runs)
    row = commit.append(message)
    commit.records[Side.MOMENT, str(row.position)] = moment
    _count_afresh(commit)


def _count_afresh(commit: Commit) -> None:
    commit.update_head(turn=Progress())
    commit.update(spent_before_turn=commit.session.spent(commit.now))


def refuse_if_executing(session: SessionRecord) -> None:
    """A session has one writer at a time."""
    if session.is_executing:
        raise AgentAlreadyRunningError(
            f"Session {session.id!r} is already running. Wait for its run to end."
        )


def refuse_if_moved(session: SessionRecord, version: int) -> None:
    """The caller decided on what it saw at `version`."""
    refuse_if_executing(session)
    if session.version != version:
        raise AgentAlreadyRunningError(
            f"Session {session.id!r} has moved from version {version} to {session.version}, so "
            "someone else acted on it first. Look at it again."
        )


def claim(commit: Commit, kind: ids.RunKind, route: Route, **how: Unpack[Claim]) -> None:
    """Make a new run the live one. Its workflow is owed from this commit on."""
    session, number = commit.session, how.get("number", commit.session.run_count)
    refuse_if_executing(session)
    is_first_of_branch = session.run is None and session.is_branch
    same_turn = session.run.trace if session.run and kind == "resume" else None
    run = RunRecord(
        id=ids.run_id(session, number),
        number=number,
        workflow_id=ids.workflow_id(session, "branch" if is_first_of_branch else kind),
        route=route,
        trace=how.get("trace") or same_turn or _new_trace(commit),
        started_at=commit.now,
        first_event=session.lengths[Log.EVENTS],
        awaits=bool(session.head.awaited),
    )
    commit.update(
        status=SessionStatus.ACTIVE,
        version=session.version + 1,
        run=run,
        run_count=max(session.run_count, number + 1),
        error=None,
    )
    commit.update_head(runs=ranges.add(commit.head.runs, run.number))
    resumed = RunResumed(agent=session.agent, from_checkpoint_id=how.get("from_checkpoint_id"))
    commit.emit(RunStarted(agent=session.agent) if kind == "turn" else resumed)


def _new_trace(commit: Commit) -> Trace:
    session, parent = commit.session, commit.parent
    if parent and (above := parent.session.run) and above.trace:
        return replace(above.trace, parent=ids.span_id(above.id))
    return commit.caller or Trace(id=ids.short_hash(f"{session.incarnation}:{session.version}", 32))


def take_back(commit: Commit, start: Commit, failure: Failure) -> bool:
    """Undo a start that Temporal refused. False if its run has got going all the same."""
    fence, before = start.session.fence, start.before
    if not commit.session.is_live(fence) or commit.session.lengths != start.session.lengths:
        return False
    if commit.run.attempts:
        return False
    if before.revision == 0:
        commit.deletes = True
        return True
    has_stopped_something = before.is_executing or len(start.tree) > 1
    if start.rewinds or has_stopped_something or before.queue != start.session.queue:
        fail_run(commit, fence, failure)  # The earlier status no longer describes the history.
        return True
    commit.update_run(taken_back=True)
    fail_run(commit, fence, failure)
    commit.update(status=before.status, head=before.head, run=before.run, error=before.error)
    recheck_late_answers(commit)
    for kind, key in start.records:
        if kind is Side.REQUEST:
            commit.records[kind, key] = None
    return True


def move_run(commit: Commit, fence: Fence, route: Route) -> None:
    """Hand a live run to a new workflow. The old one's writes are fenced out."""
    commit.hold(fence)
    run = replace(
        commit.run,
        epoch=fence.epoch + 1,
        workflow_id=ids.workflow_id(commit.session, "resume"),
        route=route,
    )
    commit.update(run=run, version=commit.session.version + 1)


def postpone(commit: Commit) -> bool:
    """Take a due session off the other reconcilers' hands. False if it isn't due any more."""
    due_at = commit.session.due_at
    if due_at is None or due_at > commit.now:
        return False
    commit.update(due_at=None)
    return True
