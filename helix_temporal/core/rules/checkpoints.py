"""Finds a moment of a session's past: by a checkpoint's id, or by a number of messages."""

from bisect import bisect_right

from helix_temporal.core import ids
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import Message
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import ranges
from helix_temporal.core.session.head import Head, Progress
from helix_temporal.core.session.records import Checkpoint, Log, Row, Side
from helix_temporal.core.transaction.snapshot import Draft

SEARCH_STRIDE = 64


def find_checkpoint(draft: Draft, checkpoint_id: str) -> Checkpoint:
    """Any checkpoint that the session has had, live or rolled back."""
    position = ids.checkpoint_position(draft.session, checkpoint_id)
    return draft.read(Log.CHECKPOINTS, Checkpoint, ((position, position + 1),))[0]


def live_checkpoint(draft: Draft, number: int) -> Checkpoint:
    """A checkpoint of the live history, counted from the oldest."""
    wanted = ranges.cut(draft.head.checkpoints, number, number + 1)
    return draft.read(Log.CHECKPOINTS, Checkpoint, wanted)[0]


def checkpoints_within(draft: Draft, count: int) -> int:
    """How many live checkpoints hold no more than `count` messages. The first holds none."""
    numbers = range(ranges.count(draft.head.checkpoints))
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
    return nearest.head if nearest.message_count == count else cut_to(draft, nearest.head, count)


def cut_to(draft: Draft, head: Head, count: int) -> Head:
    """`head` with the first `count` live messages, for a moment that nothing has kept."""
    last = [row.message for row in draft.rows(count - 1, count)]
    turn = Progress(is_complete=all(m.role == "assistant" and not m.partial for m in last))
    rows = ranges.cut(draft.head.rows, 0, count)
    companions = tuple(c for c in head.children if c.name)
    return replace(head, rows=rows, step=None, turn=turn, children=companions)


def latest_checkpoint(draft: Draft) -> Checkpoint:
    """The newest checkpoint of the live history."""
    return live_checkpoint(draft, ranges.count(draft.head.checkpoints) - 1)


def latest_progress(draft: Draft) -> Checkpoint:
    """The newest live checkpoint that wasn't written just so that a rewind could be undone."""
    numbers = reversed(range(ranges.count(draft.head.checkpoints)))
    checkpoints = (live_checkpoint(draft, number) for number in numbers)
    return next(checkpoint for checkpoint in checkpoints if checkpoint.kind != "undo")


def message_after(draft: Draft, checkpoint: Checkpoint) -> Message | None:
    """The user's message that came next after a checkpoint, if that is what came next.

    Where the live history doesn't say, it is the one that was last sent from there.
    """
    position = ids.checkpoint_position(draft.session, checkpoint.id)
    count, is_live = checkpoint.message_count, ranges.covers(draft.head.checkpoints, position)
    rows = draft.rows(count, count + SEARCH_STRIDE) if is_live else []
    row = next((row for row in rows if not row.message.hidden), None)
    row = row or _last_sent_from(draft, checkpoint, position)
    return draft.whole_message(row.message) if row and row.message.role == "user" else None


def _last_sent_from(draft: Draft, checkpoint: Checkpoint, position: int) -> Row | None:
    since = ((checkpoint.next_row, draft.session.lengths[Log.ROWS]),)
    shown = {r.position: r for r in draft.read(Log.ROWS, Row, since) if not r.message.hidden}
    said = [str(at) for at, row in shown.items() if row.message.role == "user"]
    moments = draft.named_records(Side.MOMENT, Head, said)
    for name in reversed(said):
        if (moment := moments.get(name)) and ranges.covers(moment.checkpoints, position):
            between = ranges.cut(moment.rows, checkpoint.message_count, moment.message_count)
            if not any(at in shown for at in ranges.positions(between)):
                return shown[int(name)]
    return None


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
