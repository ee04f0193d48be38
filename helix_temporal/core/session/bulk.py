"""The parts of a session's record that grow with its calls, children, queue and rewinds."""

from helix_temporal.core.serialization import Frozen, encode, replace
from helix_temporal.core.session.head import Head, Pending, Queued
from helix_temporal.core.session.records import Checkpoint, SessionRecord

MAX_INLINE_WIDTH = 8
"""Up to this width, rewriting the whole costs about as much as recording what has changed."""

RANGES_PER_ITEM = 8
"""So many ranges take the room of one call or child."""

JOURNAL_ENTRIES_PER_ITEM = 2


class Bulk(Frozen):
    """While it is narrow, it is stored in the record. A wide one is stored in the head log."""

    head: Head = Head()
    queue: tuple[Queued, ...] = ()
    pending: tuple[Pending, ...] = ()
    """What the latest run was suspended for."""

    @staticmethod
    def of(session: SessionRecord) -> "Bulk":
        """The bulk of `session`."""
        pending = session.run.pending if session.run else ()
        return Bulk.model_construct(head=session.head, queue=session.queue, pending=pending)

    def put_into(self, session: SessionRecord) -> SessionRecord:
        """`session` with this bulk."""
        run = session.run and replace(session.run, pending=self.pending)
        return replace(session, head=self.head, queue=self.queue, run=run)


def is_wide(session: SessionRecord) -> bool:
    """Whether the bulk of `session` has too many items to be rewritten in every commit."""
    pending = session.run.pending if session.run else ()
    return _is_wide(session.head, len(session.queue) + len(pending))


def head_of(stored: object) -> Head | None:
    """The head in a log entry or a side record, if it has one."""
    head = stored.head if isinstance(stored, Checkpoint) else stored
    return head if isinstance(head, Head) else None


def wide_head_of(stored: object) -> Head | None:
    """`head_of`, if that head is too wide to be stored in place."""
    head = head_of(stored)
    return head if head and _is_wide(head, 0) else None


def compact(stored: Frozen) -> Frozen | bytes:
    """A log entry or side record in the form that takes the least memory.

    That is its encoding, unless it has a wide head, which shares most of its parts with others.
    """
    return stored if wide_head_of(stored) else encode(stored)


def _is_wide(head: Head, other_items: int) -> bool:
    return _width(head, other_items) > MAX_INLINE_WIDTH


def _width(head: Head, width: int) -> int:
    """`width` and the items in `head`. It stops counting once that is wide."""
    calls, ranges = head.calls, len(head.rows) + len(head.runs) + len(head.checkpoints)
    width += len(calls) + len(head.children) + len(head.wake_ups or ()) + ranges // RANGES_PER_ITEM
    if calls and width <= MAX_INLINE_WIDTH:
        width += sum(len(call.journal or ()) for call in calls) // JOURNAL_ENTRIES_PER_ITEM
    for child in head.children:
        if width > MAX_INLINE_WIDTH:
            break
        width = _width(child.head, width + len(child.queue))
    return width
