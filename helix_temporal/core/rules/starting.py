"""How a session begins, how a run claims it, and how a claim is undone or moved."""

from dataclasses import dataclass

from helix_temporal.core import ids, spans
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.data import replace
from helix_temporal.core.errors import (
    AgentAlreadyRunningError,
    ErrorCode,
    Failure,
    HelixError,
    InvalidInputError,
)
from helix_temporal.core.events import RunResumed, RunStarted
from helix_temporal.core.messages import CallError, Message, NotExecuted
from helix_temporal.core.records import (
    Fence,
    Log,
    Progress,
    RequestRecord,
    Route,
    RunRecord,
    SessionRecord,
    SessionStatus,
    Side,
)
from helix_temporal.core.rules.ending import fail_run
from helix_temporal.core.rules.late import deliver_late_answers
from helix_temporal.core.rules.staging import abandon_step, recheck_late_answers
from helix_temporal.core.spans import Spans


@dataclass(frozen=True)
class Turn:
    """A message for an agent."""

    app: str
    agent: str
    message: Message
    key: str
    """The caller's idempotency key or a random one, so a start that is sent twice counts once."""
    state: StateChange | None = None
    """The state of the session, if this turn is what creates it."""
    kind: ids.RunKind = "turn"

    @property
    def digest(self) -> str:
        """Tells a repeat of this turn from another use of its key."""
        return ids.short_hash(self.message.text, 32)


def refuse_if_stored(session: SessionRecord) -> None:
    """A new session needs an id that is free."""
    if session.revision:
        raise HelixError(f"Session {session.id!r} already exists.", ErrorCode.STATE_SESSION_EXISTS)


def create(commit: Commit, state: StateChange | None) -> None:
    """Give a new session its state and its first checkpoint."""
    if state:
        commit.change_state(state)
    commit.checkpoint("created")


def start_turn(commit: Commit, turn: Turn, route: Route) -> str:
    """Claim the session and append the message. Gives the run's id, which a repeat shares."""
    session = commit.session
    if (session.app, session.agent) != (turn.app, turn.agent):
        raise InvalidInputError(
            f"Session {session.id!r} belongs to agent {session.agent!r} of app {session.app!r}, "
            f"not to {turn.agent!r} of {turn.app!r}. Use another session id."
        )
    if earlier := commit.record(Side.REQUEST, RequestRecord, turn.key):
        if earlier.digest != turn.digest:
            raise InvalidInputError(
                f"Idempotency key {turn.key!r} was used in session {session.id!r} for another "
                "message. Give each message a key of its own."
            )
        return earlier.run_id
    if session.revision == 0:
        create(commit, turn.state)
    runs = commit.head.runs
    claim(commit, "resume" if session.status is SessionStatus.PAUSED else turn.kind, route)
    redirect(commit)
    hear(commit, turn.message, runs)
    commit.records[Side.REQUEST, turn.key] = RequestRecord(run_id=commit.run.id, digest=turn.digest)
    return commit.run.id


def redirect(commit: Commit) -> None:
    """Close the step that a new message has overtaken."""
    if commit.head.step:
        cause = "The user sent a new message first."
        abandon_step(commit, CallError.NOT_EXECUTED, cause, NotExecuted.UNPAIRED)
        commit.checkpoint("step")


def carry_on(commit: Commit) -> None:
    """Start a run on an interrupted session."""
    claim(commit, "resume", commit.route())
    deliver_late_answers(commit)


def hear(commit: Commit, message: Message, runs: Spans) -> None:
    """Append a user's message, and keep the moment before it, when `runs` were the live ones."""
    deliver_late_answers(commit)
    moment = replace(commit.head, runs=runs)
    row = commit.append(message)
    commit.records[Side.MOMENT, str(row.position)] = moment
    commit.update_head(turn=Progress())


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


def claim(commit: Commit, kind: ids.RunKind, route: Route) -> None:
    """Make a new run the live one. Its workflow is owed from this commit on."""
    session = commit.session
    refuse_if_executing(session)
    run = RunRecord(
        id=ids.run_id(session, session.run_count),
        number=session.run_count,
        workflow_id=ids.workflow_id(session, kind),
        route=route,
        started_at=commit.now,
        first_event=session.lengths[Log.EVENTS],
    )
    commit.update(
        status=SessionStatus.ACTIVE,
        version=session.version + 1,
        run=run,
        run_count=run.number + 1,
    )
    commit.update_head(runs=spans.add(commit.head.runs, run.number))
    commit.emit(
        RunStarted(agent=session.agent) if kind == "turn" else RunResumed(agent=session.agent)
    )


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
    commit.update_run(taken_back=True)
    fail_run(commit, fence, failure)
    commit.update(status=before.status, head=before.head, run=before.run)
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
