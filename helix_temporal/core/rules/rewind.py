"""Moves the head. Rows stay stored, so every move can be undone."""

from helix_temporal.core import ids
from helix_temporal.core.errors import Failure, InvalidInputError
from helix_temporal.core.messages import CallError, Message
from helix_temporal.core.rules import run_stop
from helix_temporal.core.rules.checkpoints import (
    check_boundary,
    checkpoints_within,
    cut_to,
    find_checkpoint,
    head_at,
    latest_checkpoint,
    latest_progress,
    message_after,
)
from helix_temporal.core.rules.children import look_at_children, refuse_if_child, resolve_calls
from helix_temporal.core.rules.inbox import requeue, start_next
from helix_temporal.core.rules.run_start import begin_turn, carry_on, refuse_if_executing
from helix_temporal.core.rules.step_results import (
    abandon_step,
    cut_short,
    put_call,
    recheck_late_answers,
    stage,
)
from helix_temporal.core.rules.waits import note_wait, open_wait
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import ranges
from helix_temporal.core.session.events import Rewound, StatePatch, ToolEnd
from helix_temporal.core.session.head import Child, Head, SessionStatus
from helix_temporal.core.session.records import Checkpoint, CheckpointKind, RunRecord, Side
from helix_temporal.core.transaction.commit import Commit, StateChange

ELSEWHERE = "The session went on from another moment."


def rewind(commit: Commit, checkpoint_id: str) -> str:
    """Restore a checkpoint. Gives the one that undoes this."""
    target = find_checkpoint(commit, checkpoint_id)
    undo = restore(commit, target.head, checkpoint_id)
    _keep_failure(commit, target.error)
    return undo


def truncate(commit: Commit, count: int) -> None:
    """Keep the first `count` messages, and the checkpoints among them. The state stays."""
    refuse_if_executing(commit.session)
    check_boundary(commit, count)
    head = commit.head
    if count < head.message_count:
        checkpoints = ranges.cut(head.checkpoints, 0, checkpoints_within(commit, count))
        head = cut_to(commit, replace(head, checkpoints=checkpoints), count)
        spawned = {
            child.session.id
            for child in _children(commit)
            if child.session.parent and ranges.covers(head.rows, child.session.parent.row)
        }
        children = tuple(child for child in head.children if child.session_id in spawned)
        restore(commit, replace(head, children=children), alone=True)


def restore(
    commit: Commit, head: Head, checkpoint_id: str | None = None, *, alone: bool = False
) -> str:
    """Make `head` the live one, and run nothing. Gives the checkpoint that undoes this.

    With `alone`, the companions that are in both heads stay as they are.
    """
    refuse_if_child(commit.session)
    refuse_if_executing(commit.session)
    return _restore(commit, head, checkpoint_id, alone=alone)


def _restore(
    commit: Commit, head: Head, checkpoint_id: str | None = None, *, alone: bool = False
) -> str:
    old, undo = commit.head, _keep_present(commit, "undo")
    still_open = {call.id for call in head.waiting}
    unended = [call for call in old.calls if not call.result and (call.announced or call.wait)]
    for call in unended:
        if call.id not in still_open:
            dropped = call.part.error(CallError.ABORTED, ELSEWHERE)
            commit.emit(ToolEnd(call_id=call.id, name=call.part.name, result=dropped))
    commit.rewinds = True
    commit.update(head=head, version=commit.session.version + 1, error=None)
    commit.emit(
        Rewound(
            checkpoint_id=checkpoint_id, message_count=head.message_count, undo_checkpoint_id=undo
        )
    )
    if head.state != old.state:
        change = StateChange.between(commit.state(old.state), commit.state(head.state))
        if change.patch:
            commit.emit(StatePatch(patch=change.patch))
    recheck_late_answers(commit)
    for view, child in zip(head.children, _children(commit), strict=True):
        if not (alone and view.name):
            _restore_child(child, view)
    _rest(commit, {call.id for call in unended if call.announced})
    return undo


def _restore_child(commit: Commit, view: Child) -> None:
    is_as_it_was = (commit.head, commit.session.status) == (view.head, view.status)
    if run_stop.interrupt(commit) or not is_as_it_was:
        _restore(commit, view.head)
    requeue(commit, view.queue)
    _keep_failure(commit, view.error)


def _keep_failure(commit: Commit, error: Failure | None) -> None:
    if error:
        commit.update(status=SessionStatus.FAILED, error=error)


def _children(commit: Commit) -> list[Commit]:
    return commit.relatives(child.session_id for child in commit.head.children)


def begin_branch(commit: Commit) -> None:
    """Bring a copied head to rest."""
    commit.update(is_branch=True)
    for call in commit.head.calls:
        note_wait(commit, call)
    for view, child in zip(commit.head.children, _children(commit), strict=True):
        child.update(head=view.head)
        begin_branch(child)
        requeue(child, view.queue)
        _keep_failure(child, view.error)
    live = {child.session_id for child in commit.head.children}
    for side, child_id in commit.records:
        if side is Side.CHILD and child_id not in live:  # Only earlier checkpoints have it.
            begin_branch(commit.tree[child_id])
            run_stop.dismiss(commit.tree[child_id])
    _rest(commit, set())
    _keep_present(commit, "created")


def _keep_present(commit: Commit, kind: CheckpointKind) -> str:
    latest = latest_checkpoint(commit)
    is_kept = (latest.head, latest.error) == (commit.head, commit.session.error)
    return (latest if is_kept else commit.checkpoint(kind)).id


def _rest(commit: Commit, announced: set[str]) -> None:
    """Give a session that has no run the status that its head calls for."""
    winner = commit.head.step.winner if commit.head.step else None
    for call in commit.head.calls:
        if not call.result:
            put_call(commit, call := replace(call, announced=call.id in announced))
        if call.is_waiting:
            open_wait(commit, call)
        elif call.is_runnable and (call.nonce or not (call.wait or call.id == winner)):
            # A head that was caught mid-step. The call is for the run that it belonged to.
            stage(commit, call, cut_short(call, CallError.NOT_EXECUTED, ELSEWHERE))
    look_at_children(commit)
    resolve_calls(commit)
    if commit.head.waiting or commit.head.awaited:
        commit.update(status=SessionStatus.PAUSED)
        return
    abandon_step(commit, CallError.NOT_EXECUTED, ELSEWHERE)
    is_complete = commit.head.turn.is_complete
    commit.update(status=SessionStatus.COMPLETED if is_complete else SessionStatus.INTERRUPTED)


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
