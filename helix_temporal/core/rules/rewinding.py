"""Moves the head. Rows stay stored, so every move can be undone."""

from helix_temporal.core import spans
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.data import replace
from helix_temporal.core.errors import Failure
from helix_temporal.core.events import Rewound, StatePatch, ToolEnd
from helix_temporal.core.head import Child, Head, SessionStatus
from helix_temporal.core.messages import CallError
from helix_temporal.core.records import CheckpointKind, Side
from helix_temporal.core.rules import stopping
from helix_temporal.core.rules.family import look_at_children, refuse_if_child, resolve_calls
from helix_temporal.core.rules.moments import (
    check_boundary,
    checkpoints_within,
    cut_to,
    find_checkpoint,
    latest_checkpoint,
)
from helix_temporal.core.rules.queueing import requeue
from helix_temporal.core.rules.staging import (
    abandon_step,
    cut_short,
    put_call,
    recheck_late_answers,
    stage,
)
from helix_temporal.core.rules.starting import refuse_if_executing
from helix_temporal.core.rules.waits import note_wait, open_wait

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
        checkpoints = spans.cut(head.checkpoints, 0, checkpoints_within(commit, count))
        head = cut_to(commit, replace(head, checkpoints=checkpoints), count)
        spawned = {
            child.session.id
            for child in _children(commit)
            if child.session.parent and spans.covers(head.rows, child.session.parent.row)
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
    if stopping.interrupt(commit) or not is_as_it_was:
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
            stopping.dismiss(commit.tree[child_id])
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
