"""Moves the head. Rows stay stored, so every move can be undone."""

from helix_temporal.core import spans
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.data import replace
from helix_temporal.core.events import Rewound, StatePatch, ToolEnd
from helix_temporal.core.messages import CallError
from helix_temporal.core.records import Head, SessionStatus
from helix_temporal.core.rules.moments import check_boundary, checkpoints_within, live_checkpoint
from helix_temporal.core.rules.staging import abandon_step, cut_short, recheck_late_answers, stage
from helix_temporal.core.rules.starting import refuse_if_executing
from helix_temporal.core.rules.waits import open_wait

ELSEWHERE = "The session went on from another moment."


def truncate(commit: Commit, count: int) -> None:
    """Keep the first `count` messages, and the checkpoints among them. The state stays."""
    refuse_if_executing(commit.session)
    check_boundary(commit, count)
    head = commit.head
    if count < head.message_count:
        checkpoints = spans.cut(head.checkpoints, 0, checkpoints_within(commit, count))
        rows = spans.cut(head.rows, 0, count)
        restore(commit, replace(head, rows=rows, checkpoints=checkpoints, step=None))


def restore(commit: Commit, head: Head, checkpoint_id: str | None = None) -> None:
    """Make `head` the live one, and run nothing."""
    old = commit.head
    for call in old.calls:
        if call.announced and not call.result:
            dropped = call.part.error(CallError.ABORTED, "The session went back to another moment.")
            commit.emit(ToolEnd(call_id=call.id, name=call.part.name, result=dropped))
    commit.update(head=head, version=commit.session.version + 1)
    recheck_late_answers(commit)
    commit.emit(Rewound(checkpoint_id=checkpoint_id, message_count=head.message_count))
    if head.state != old.state:
        change = StateChange.between(commit.state(old.state), commit.state(head.state))
        if change.patch:
            commit.emit(StatePatch(patch=change.patch))
    rest(commit)


def begin_branch(commit: Commit) -> None:
    """Bring a copied head to rest."""
    rest(commit)
    latest = live_checkpoint(commit, spans.count(commit.head.checkpoints) - 1)
    if latest.head != commit.head:
        commit.checkpoint("created")


def rest(commit: Commit) -> None:
    """Give a session that has no run the status that its history calls for."""
    winner = commit.head.step.winner if commit.head.step else None
    for call in commit.head.calls:
        if call.is_waiting:
            open_wait(commit, call)
        elif call.is_runnable and (call.nonce or not (call.wait or call.id == winner)):
            # A head that was caught mid-step. The call is for the run that it belonged to.
            stage(commit, call, cut_short(call, CallError.NOT_EXECUTED, ELSEWHERE))
    if commit.head.waiting:
        commit.update(status=SessionStatus.PAUSED)
        return
    abandon_step(commit, CallError.NOT_EXECUTED, ELSEWHERE)
    count = commit.head.message_count
    is_answered = all(row.message.role == "assistant" for row in commit.rows(count - 1, count))
    commit.update(status=SessionStatus.COMPLETED if is_answered else SessionStatus.INTERRUPTED)
