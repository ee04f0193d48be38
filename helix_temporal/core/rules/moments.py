"""Finds a moment of a session's past: by a checkpoint's id, or by a number of messages."""

from bisect import bisect_right

from helix_temporal.core import ids, spans
from helix_temporal.core.data import replace
from helix_temporal.core.draft import Draft
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.head import Head, Progress
from helix_temporal.core.messages import Message
from helix_temporal.core.records import Checkpoint, Log, Row, Side

SEARCH_STRIDE = 64


def find_checkpoint(draft: Draft, checkpoint_id: str) -> Checkpoint:
    """Any checkpoint that the session has had, live or rolled back."""
    position = ids.checkpoint_position(draft.session, checkpoint_id)
    return draft.read(Log.CHECKPOINTS, Checkpoint, ((position, position + 1),))[0]


def live_checkpoint(draft: Draft, number: int) -> Checkpoint:
    """A checkpoint of the live history, counted from the oldest."""
    wanted = spans.cut(draft.head.checkpoints, number, number + 1)
    return draft.read(Log.CHECKPOINTS, Checkpoint, wanted)[0]


def checkpoints_within(draft: Draft, count: int) -> int:
    """How many live checkpoints hold no more than `count` messages. The first holds none."""
    numbers = range(spans.count(draft.head.checkpoints))
    return bisect_right(numbers, count, key=lambda n: live_checkpoint(draft, n).message_count)


def head_at(draft: Draft, count: int) -> Head:
    """The session as it was when it had its first `count` messages."""
    check_boundary(draft, count)
    if count == draft.head.message_count:
        return draft.head
    [row] = draft.rows(count, count + 1)
    if moment := draft.record(Side.MOMENT, Head, str(row.position)):
        return moment
    nearest = live_checkpoint(draft, checkpoints_within(draft, count) - 1)
    return cut_to(draft, nearest.head, count)


def cut_to(draft: Draft, head: Head, count: int) -> Head:
    """`head` with the first `count` live messages, for a moment that nothing has kept."""
    last = [row.message for row in draft.rows(count - 1, count)]
    turn = Progress(is_complete=all(m.role == "assistant" and not m.partial for m in last))
    rows, companions = (
        spans.cut(draft.head.rows, 0, count),
        tuple(c for c in head.children if c.name),
    )
    return replace(head, rows=rows, step=None, turn=turn, children=companions)


def latest_checkpoint(draft: Draft) -> Checkpoint:
    """The newest checkpoint of the live history."""
    return live_checkpoint(draft, spans.count(draft.head.checkpoints) - 1)


def message_after(draft: Draft, checkpoint: Checkpoint) -> Message | None:
    """The user's message that came next after a checkpoint, if that is what came next."""
    position = ids.checkpoint_position(draft.session, checkpoint.id)
    count, start = checkpoint.message_count, checkpoint.next_row
    is_live = spans.covers(draft.head.checkpoints, position)
    rows = draft.rows(count, count + SEARCH_STRIDE) if is_live else []
    if not rows:
        rows = draft.read(Log.ROWS, Row, ((start, start + SEARCH_STRIDE),))
    row = next((row for row in rows if not row.message.hidden), None)
    if row is None or row.message.role != "user":
        return None
    moment = draft.record(Side.MOMENT, Head, str(row.position))
    follows = spans.covers(moment.checkpoints, position) if moment else is_live
    return draft.whole_message(row.message) if follows else None


def check_boundary(draft: Draft, count: int) -> None:
    """The history may be cut after `count` messages if that parts no call from its result."""
    total = draft.head.message_count
    if not isinstance(count, int) or not 0 <= count <= total:
        raise InvalidInputError(
            f"Session {draft.session.id!r} has {total} messages, so it can't be cut at {count!r}."
        )
    if _is_result(draft, count):
        before = after = count
        while _is_result(draft, before):
            before -= 1
        while _is_result(draft, after):
            after += 1
        raise InvalidInputError(
            f"A cut at {count} would part a call from its result. The nearest valid ones are at "
            f"{before} and {after}."
        )


def _is_result(draft: Draft, index: int) -> bool:
    first = index - index % SEARCH_STRIDE
    rows = draft.rows(first, first + SEARCH_STRIDE)[index - first :]
    return bool(rows) and rows[0].message.role == "tool"
