"""Goes back, and starts a run from there: resume from a checkpoint, retry, and edit."""

from helix_temporal.core import ids
from helix_temporal.core.commit import Commit
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.head import SessionStatus
from helix_temporal.core.messages import Message
from helix_temporal.core.records import Checkpoint, RunRecord, Side
from helix_temporal.core.rules.moments import (
    find_checkpoint,
    head_at,
    latest_checkpoint,
    latest_progress,
    message_after,
)
from helix_temporal.core.rules.queueing import start_next
from helix_temporal.core.rules.rewinding import restore
from helix_temporal.core.rules.starting import begin_turn, carry_on


def resume_from(commit: Commit, checkpoint_id: str, message: Message | None) -> None:
    """Where the checkpoint ends a turn, the message that followed it is sent again by default."""
    target = find_checkpoint(commit, checkpoint_id)
    if target.head.turn.is_complete or target.kind == "forced_end" or not target.head.rows:
        message = message or message_after(commit, target)
    restore(commit, target.head, target.id)
    _start(commit, "rewind", message, target.id)


def resume(commit: Commit) -> None:
    """Start a run on a session that has something left to do, and leave any other as it is."""
    session = commit.session
    if session.status is SessionStatus.INTERRUPTED and not session.head.rows:
        resume_from(commit, latest_checkpoint(commit).id, None)
    elif session.status is SessionStatus.INTERRUPTED:
        carry_on(commit)
    elif session.status is SessionStatus.PAUSED and not _has_suspended_run(commit):
        carry_on(commit)  # A rewind or a branch paused it, and a new run is to wait.
    elif session.status is SessionStatus.COMPLETED and session.queue:
        start_next(commit)


def _has_suspended_run(commit: Commit) -> bool:
    run_id = ids.last_live_run_id(commit.session)
    run = commit.record(Side.RUN, RunRecord, run_id) if run_id else None
    return run is not None and run.status.is_suspended


def edit(commit: Commit, index: int, message: Message) -> None:
    """Run `message` in place of a user's message."""
    rows = commit.rows(index, index + 1) if isinstance(index, int) and index >= 0 else []
    if not rows or rows[0].message.role != "user" or rows[0].message.hidden:
        raise InvalidInputError(
            f"Message {index!r} of session {commit.session.id!r} is not one that the user sent, so "
            f"it can't be edited. There are {commit.head.message_count}, counted from 0."
        )
    restore(commit, head_at(commit, index))
    _start(commit, "rewind", message, latest_checkpoint(commit).id)


def retry(commit: Commit, checkpoint_id: str | None, message: Message | None) -> None:
    """Try a failed session's turn again, from the latest or the named checkpoint."""
    target = find_checkpoint(commit, checkpoint_id) if checkpoint_id is not None else None
    if commit.session.status is not SessionStatus.FAILED:
        raise InvalidInputError(
            f"Session {commit.session.id!r} is {commit.session.status}, and only a failed one can "
            "be retried. Resume it, from a checkpoint if you like."
        )
    is_new_turn, counted_from = message is not None, commit.session.spent_before_turn
    if target:
        message = message or message_after(commit, target)
        restore(commit, target.head, target.id)
    else:
        target = latest_progress(commit)
        unanswered = _back_to_failure(commit, target)
        message = message or unanswered
    if message is None and target.kind == "forced_end" and commit.head.rows == target.head.rows:
        raise InvalidInputError(
            f"The turn of session {commit.session.id!r} was ended by force, so there is nothing "
            "to send again. Give retry a message."
        )
    _start(commit, "retry", message, target.id)
    if not is_new_turn:
        commit.update(spent_before_turn=counted_from)


def _back_to_failure(commit: Commit, latest: Checkpoint) -> Message | None:
    """Undo no more than the failed attempt. Gives the user's message, if that was undone.

    A failure writes no checkpoint, so since the latest there may be several messages, or results
    of calls that must not run again.
    """
    since = commit.rows(latest.message_count, commit.head.message_count)
    said = [(n, row) for n, row in enumerate(since, latest.message_count) if not row.message.hidden]
    if not said:
        restore(commit, latest.head, latest.id, alone=True)
    elif (last := said[-1][1].message).role == "user":
        restore(commit, head_at(commit, said[-1][0]), latest.id, alone=True)
        return commit.whole_message(last)
    return None


def _start(commit: Commit, kind: ids.RunKind, message: Message | None, checkpoint_id: str) -> None:
    if message:
        begin_turn(commit, message, commit.route(), kind, from_checkpoint_id=checkpoint_id)
    else:
        carry_on(commit, kind, from_checkpoint_id=checkpoint_id)
