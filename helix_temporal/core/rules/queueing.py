"""Messages that came while the session was busy. Each is delivered once, in order."""

from typing import Literal

from helix_temporal.core import ids, previews
from helix_temporal.core.commit import Commit
from helix_temporal.core.draft import Draft
from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.head import Queued
from helix_temporal.core.messages import Message
from helix_temporal.core.records import Log, Route, RunRecord, RunStatus, Side
from helix_temporal.core.rules.starting import begin_turn, hear, redirect


def enqueue(commit: Commit, message: Message, mode: Literal["queue", "steer"]) -> str:
    """Keep a message for later. Gives its id."""
    session = commit.session
    commit.limits.check_queue(len(session.queue) + 1)
    queued = Queued(number=session.run_count, mode=mode, at=commit.now, trace=commit.caller)
    commit.update(queue=(*session.queue, queued), run_count=queued.number + 1)
    commit.records[Side.QUEUED, str(queued.number)] = previews.shrink(message, commit.blobs)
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
