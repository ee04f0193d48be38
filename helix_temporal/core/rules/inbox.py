"""What becomes of a message that is sent to a session."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from helix_temporal.core import ids
from helix_temporal.core.errors import (
    InvalidInputError,
    InvalidStoredStateError,
    SessionNotFoundError,
)
from helix_temporal.core.messages import Message
from helix_temporal.core.rules import run_stop
from helix_temporal.core.rules.children import UNFINISHED, refuse_if_child
from helix_temporal.core.rules.run_start import begin_turn, create, hear, redirect, refuse_if_moved
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.head import Queued
from helix_temporal.core.session.records import (
    Log,
    RequestRecord,
    Route,
    RunRecord,
    RunStatus,
    Side,
)
from helix_temporal.core.transaction.commit import Commit, Snapshot, StateChange
from helix_temporal.core.transaction.snapshot import Draft

IfBusy: TypeAlias = Literal["error", "queue", "steer", "interrupt"]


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
    if_busy: IfBusy = "error"
    files: Snapshot | None = None
    """The session's workspace, if this turn is what creates it."""
    owner: str | None = None

    @cached_property
    def digest(self) -> str:
        """Tells a repeat of this turn from another use of its key."""
        return blob_refs.fingerprint(self.message)


def start_turn(
    commit: Commit, turn: Turn, route: Route, *, version: int | None = None, streamed: str = ""
) -> str:
    """Start a turn, or have it wait. Gives the id of its run, which a repeat shares."""
    session = commit.session
    if session.revision == 0:
        commit.update(owner=turn.owner)
    elif turn.owner not in (None, session.owner):
        raise SessionNotFoundError(f"There is no session {session.id!r}.")
    if (session.app, session.agent) != (turn.app, turn.agent):
        raise InvalidInputError(
            f"Session {session.id!r} belongs to agent {session.agent!r} of app {session.app!r}, "
            f"not to {turn.agent!r} of {turn.app!r}. Use another session id."
        )
    refuse_if_child(session)
    if earlier := commit.record(Side.REQUEST, RequestRecord, turn.key):
        if earlier.digest != turn.digest or not earlier.run_id:
            raise InvalidInputError(
                f"Idempotency key {turn.key!r} was used in session {session.id!r} for another "
                "message. Give each message a key of its own."
            )
        return earlier.run_id
    if version is not None:
        refuse_if_moved(session, version)
    if session.revision == 0:
        create(commit, turn.state, turn.files)
    run_id = _deliver(commit, turn, route, streamed)
    commit.records[Side.REQUEST, turn.key] = RequestRecord(run_id=run_id, digest=turn.digest)
    return run_id


def _deliver(commit: Commit, turn: Turn, route: Route, streamed: str) -> str:
    session = commit.session
    if turn.if_busy == "interrupt":
        run_stop.interrupt(commit, streamed)
    elif turn.if_busy == "steer" and session.is_executing:
        enqueue(commit, turn.message, "steer")
        return commit.run.id
    elif turn.if_busy == "queue" and (session.is_executing or session.queue):
        run_id = enqueue(commit, turn.message, "queue")
        if session.status not in UNFINISHED:
            start_next(commit)
        return run_id
    begin_after_steers(commit, turn.message, route, turn.kind)
    return commit.run.id


def enqueue(commit: Commit, message: Message, mode: Literal["queue", "steer"]) -> str:
    """Keep a message for later. Gives its id."""
    session = commit.session
    commit.limits.check_queue(len(session.queue) + 1)
    queued = Queued(number=session.run_count, mode=mode, at=commit.now, trace=commit.caller)
    commit.update(queue=(*session.queue, queued), run_count=queued.number + 1)
    commit.records[Side.QUEUED, str(queued.number)] = blob_refs.shrink(message, commit.blobs)
    return ids.run_id(session, queued.number)


def queued_message(draft: Draft, queued: Queued) -> Message:
    """What a queued message says."""
    message = draft.record(Side.QUEUED, Message, str(queued.number))
    if message is None:
        raise InvalidStoredStateError(f"Session {draft.session.id!r} has lost a queued message.")
    return draft.whole_message(message)


def deliver_steers(commit: Commit) -> None:
    """Add the messages that are for the live run. They overtake any calls that wait."""
    for queued in commit.session.steers:
        redirect(commit, commit.head.runs)
        hear(commit, _take(commit, queued), commit.head.runs)


def begin_after_steers(commit: Commit, message: Message, route: Route, kind: ids.RunKind) -> None:
    """Start a turn with `message`. Steers that a stop left over go ahead of it."""
    first, *later = [*(_take(commit, queued) for queued in commit.session.steers), message]
    begin_turn(commit, first, route, kind)
    for each in later:
        hear(commit, each, commit.head.runs)


def start_next(commit: Commit) -> None:
    """Start a turn with the first queued message."""
    queued = commit.session.queue[0]
    message = _take(commit, queued)
    begin_turn(commit, message, commit.route(), number=queued.number, trace=queued.trace)


def requeue(commit: Commit, queue: tuple[Queued, ...]) -> None:
    """Give a child the queue that it had at an earlier moment."""
    if queue != commit.session.queue:
        messages = [queued_message(commit, queued) for queued in queue]
        commit.update(queue=())
        for message in messages:
            enqueue(commit, message, "queue")


def drain(commit: Commit) -> None:
    """A turn that this commit has ended is followed by the next. After a stop, the queue waits."""
    session = commit.session
    ended = commit.ended_runs[-1].status if commit.ended_runs else None
    is_turn_over = ended in (RunStatus.COMPLETED, RunStatus.FAILED)
    if is_turn_over and session.queue and not session.is_executing:
        start_next(commit)


def withdraw(commit: Commit, message_id: str) -> bool:
    """Take a message out of the queue. False if it isn't there any more."""
    session = commit.session
    queued = next((q for q in session.queue if ids.run_id(session, q.number) == message_id), None)
    if queued is None:
        return False
    _take(commit, queued)
    assert session.run
    at = session.lengths[Log.EVENTS]
    commit.records[Side.RUN, message_id] = RunRecord(
        id=message_id,
        number=queued.number,
        status=RunStatus.CANCELLED,
        workflow_id="",
        route=session.run.route,
        started_at=commit.now,
        first_event=at,
        end_event=at,
        taken_back=True,
    )
    return True


def _take(commit: Commit, queued: Queued) -> Message:
    message = queued_message(commit, queued)
    commit.update(queue=tuple(other for other in commit.session.queue if other != queued))
    if not commit.session.parent:  # A rewind of its parent may queue a child's message again.
        commit.records[Side.QUEUED, str(queued.number)] = None
    return message
