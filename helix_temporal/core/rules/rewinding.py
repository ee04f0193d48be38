"""Moves the head. Rows stay stored, so every move can be undone."""

from helix_temporal.core import spans
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.data import replace
from helix_temporal.core.events import Rewound, StatePatch
from helix_temporal.core.messages import CallError
from helix_temporal.core.records import Head, SessionStatus
from helix_temporal.core.rules.moments import check_boundary, checkpoints_within, live_checkpoint
from helix_temporal.core.rules.staging import abandon_step
from helix_temporal.core.rules.starting import refuse_if_executing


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
    commit.update(head=head, version=commit.session.version + 1)
    commit.emit(Rewound(checkpoint_id=checkpoint_id, message_count=head.message_count))
    if head.state != old.state:
        change = StateChange.between(commit.state(old.state), commit.state(head.state))
        if change.patch:
            commit.emit(StatePatch(patch=change.patch))
    rest(commit)


def begin_branch(commit: Commit) -> None:
    """Bring a copied head to rest. Calls that were running go on in the original alone."""
    abandon_step(commit, CallError.NOT_EXECUTED, "The session was branched during this call.")
    rest(commit)
    latest = live_checkpoint(commit, spans.count(commit.head.checkpoints) - 1)
    if latest.head != commit.head:
        commit.checkpoint("created")


def rest(commit: Commit) -> None:
    """Give a session that has no run the status that its history calls for."""
    count = commit.head.message_count
    is_answered = all(row.message.role == "assistant" for row in commit.rows(count - 1, count))
    commit.update(status=SessionStatus.COMPLETED if is_answered else SessionStatus.INTERRUPTED)
