"""A commit being drafted: the changes that a rule makes, which land together or not at all."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from helix_temporal.core import ids, previews, spans
from helix_temporal.core.data import Frozen, replace, to_json
from helix_temporal.core.errors import InvalidInputError, RunSupersededError
from helix_temporal.core.events import Event, MessageAdded, StatePatch, StoredEvent
from helix_temporal.core.messages import Message
from helix_temporal.core.records import (
    CallRecord,
    Checkpoint,
    CheckpointKind,
    Fence,
    Head,
    Log,
    Row,
    RunRecord,
    SessionRecord,
    Side,
    StateEntry,
    StateRef,
)

QUIET_PERIOD = timedelta(seconds=5)
"""How long a live run may go without a commit before a reconciler looks at its workflow."""

MAX_PATCH_CHAIN = 256
"""Bounds the work of reading a state."""


@dataclass(frozen=True)
class StateChange:
    """A new state, and the RFC 6902 patch that leads to it."""

    value: dict[str, Any]
    patch: list[dict[str, Any]]


class Commit:
    """A rule reads `session` and `now`, then changes the draft or raises a refusal."""

    def __init__(self, session: SessionRecord, now: datetime) -> None:
        self.before = session
        self.session = session
        self.now = now
        self.entries: list[tuple[Log, int, Frozen]] = []
        self.records: dict[tuple[Side, str], Frozen | None] = {}
        """`None` removes a record."""
        self.blobs: dict[str, bytes] = {}
        self.deletes = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to write."""
        return self.session is self.before and not (self.records or self.blobs or self.deletes)

    @property
    def head(self) -> Head:
        """What is live, with the changes so far."""
        return self.session.head

    @property
    def run(self) -> RunRecord:
        """The latest run, with the changes so far."""
        assert self.session.run
        return self.session.run

    def hold(self, fence: Fence) -> None:
        """Refuse, unless `fence` names the live run."""
        if not self.session.is_live(fence):
            raise RunSupersededError(
                f"Run {fence.run_id} is no longer the live run of session {fence.session_id!r}."
            )

    def update(self, **changes: object) -> None:
        """Change the session record."""
        self.session = replace(self.session, **changes)

    def update_head(self, **changes: object) -> None:
        """Change what is live."""
        self.update(head=replace(self.head, **changes))

    def update_run(self, **changes: object) -> None:
        """Change the latest run."""
        self.update(run=replace(self.run, **changes))

    def emit(self, event: Event, *, ends_attempt: bool = False) -> None:
        """Write a durable event. With `ends_attempt`, the live deltas end before it."""
        session = self.session
        run_id = self.run.id if session.is_executing else None
        event = replace(event, session_id=session.id, run_id=run_id, at=self.now)
        attempt = session.streaming if ends_attempt else None
        self._write(Log.EVENTS, StoredEvent(event=event, after_attempt=attempt))
        if ends_attempt:
            self.update(streaming=None)

    def append(self, message: Message) -> Row:
        """Add a message to the live history."""
        if not message.has_content:
            raise InvalidInputError("A message needs content, and this one is empty or blank.")
        index = self.head.message_count
        row = Row(
            position=self.session.lengths[Log.ROWS], message=previews.shrink(message, self.blobs)
        )
        self._write(Log.ROWS, row)
        self.update_head(rows=spans.add(self.head.rows, row.position))
        for call in message.calls:
            self.records[Side.CALL, call.call_id] = CallRecord()
        self.emit(
            MessageAdded(index=index, message=row.message), ends_attempt=message.role == "assistant"
        )
        return row

    def change_state(self, change: StateChange) -> None:
        """Store the patch, or the whole value once the patches have outgrown it."""
        state, position = self.head.state, self.session.lengths[Log.STATES]
        cost = len(to_json(change.patch))
        if (
            state
            and state.stop == position
            and state.stop - state.start <= MAX_PATCH_CHAIN
            and cost < state.headroom
        ):
            self._write(Log.STATES, StateEntry(patch=change.patch))
            state = replace(state, stop=position + 1, headroom=state.headroom - cost)
        else:
            self._write(Log.STATES, StateEntry(value=change.value))
            state = StateRef(start=position, stop=position + 1, headroom=len(to_json(change.value)))
        self.update_head(state=state)
        if change.patch:
            self.emit(StatePatch(patch=change.patch))

    def checkpoint(self, kind: CheckpointKind) -> Checkpoint:
        """Keep the present moment."""
        position = self.session.lengths[Log.CHECKPOINTS]
        self.update_head(checkpoints=spans.add(self.head.checkpoints, position))
        checkpoint = Checkpoint(
            id=ids.checkpoint_id(self.session, position),
            session_id=self.session.id,
            kind=kind,
            run_id=self.run.id if self.session.is_executing else None,
            created_at=self.now,
            head=self.head,
        )
        self._write(Log.CHECKPOINTS, checkpoint)
        return checkpoint

    def seal(self) -> SessionRecord:
        """Finish the draft, and give the record that it leaves."""
        self.update(
            revision=self.before.revision + 1,
            updated_at=self.now,
            due_at=self.now + QUIET_PERIOD if self.session.is_executing else None,
        )
        return self.session

    def _write(self, log: Log, entry: Frozen) -> None:
        lengths = self.session.lengths
        self.entries.append((log, lengths[log], entry))
        self.update(lengths={**lengths, log: lengths[log] + 1})
