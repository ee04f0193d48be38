"""What becomes of a message that is sent to a session."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from helix_temporal.core import ids, previews
from helix_temporal.core.commit import Commit, Snapshot, StateChange
from helix_temporal.core.errors import InvalidInputError, SessionNotFoundError
from helix_temporal.core.messages import Message
from helix_temporal.core.records import RequestRecord, Route, Side
from helix_temporal.core.rules import queueing, stopping
from helix_temporal.core.rules.family import UNFINISHED, refuse_if_child
from helix_temporal.core.rules.starting import create, refuse_if_moved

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
        return previews.fingerprint(self.message)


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
        stopping.interrupt(commit, streamed)
    elif turn.if_busy == "steer" and session.is_executing:
        queueing.enqueue(commit, turn.message, "steer")
        return commit.run.id
    elif turn.if_busy == "queue" and (session.is_executing or session.queue):
        run_id = queueing.enqueue(commit, turn.message, "queue")
        if session.status not in UNFINISHED:
            queueing.start_next(commit)
        return run_id
    queueing.begin_after_steers(commit, turn.message, route, turn.kind)
    return commit.run.id
