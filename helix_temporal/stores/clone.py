"""Copies a session as it was at one point. The copy shares no data with its source."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from helix_temporal.core import ids
from helix_temporal.core.messages import Message
from helix_temporal.core.rules.children import blank_child
from helix_temporal.core.rules.rewind import begin_branch
from helix_temporal.core.rules.run_start import refuse_if_stored
from helix_temporal.core.rules.step_notes import store_prompt
from helix_temporal.core.rules.tags import change_tags
from helix_temporal.core.serialization import Frozen, replace
from helix_temporal.core.session import blob_refs, ranges
from helix_temporal.core.session.bulk import compact
from helix_temporal.core.session.events import StatePatch
from helix_temporal.core.session.head import Child, Head
from helix_temporal.core.session.records import (
    Checkpoint,
    Log,
    RecordKind,
    Row,
    SessionRecord,
    StateEntry,
    StepNote,
)
from helix_temporal.core.session.side_records import ChildRecord, Verdict
from helix_temporal.core.transaction.commit import StateChange, Transaction
from helix_temporal.core.transaction.snapshot import as_model
from helix_temporal.stores.queries.history import History
from helix_temporal.stores.queries.prompts import all_prompts
from helix_temporal.stores.reader import PAGE
from helix_temporal.stores.retry import PATIENCE, retry_while_unavailable
from helix_temporal.stores.search.tags import tags_of
from helix_temporal.stores.transactor import InThread, Transactor
from helix_temporal.workspaces.fetch import fetch_workspaces


async def clone(
    transactor: Transactor, history: History, source: SessionRecord, new_id: str
) -> None:
    """Store a branch of `source`, with the head that it has, in one commit."""
    copy, tags = SessionCopy(source), await tags_of(transactor, source.id)
    async with transactor.unless_deleted(source):
        await copy.read(transactor, history)
    tried = set()

    def create(tx: Transaction) -> None:
        if tx.session.incarnation not in tried:  # Or else an acknowledgement was lost.
            refuse_if_stored(tx.session)
            copy.write(tx)
            tx.update(branched_from=source.id)
            change_tags(tx, tags)
            begin_branch(tx)
            tried.add(tx.session.incarnation)

    agent = source.app, source.agent
    await retry_while_unavailable(
        lambda: transactor.commit(new_id, InThread(create), create=agent), PATIENCE
    )


class _References:
    """What the messages and heads that are copied refer to."""

    def __init__(self) -> None:
        self.digests: set[str] = set()
        self.has_handoffs = False
        self.has_wake_ups = False
        self.workspaces: set[str | None] = set()
        self.needs_new_format = False
        self.states: dict[int, int] = {}
        """Where each chain of state patches stops, by where it starts."""
        self.children: dict[str, _References] = defaultdict(_References)
        self.queued: set[int] = set()
        """For a child: the messages that were queued in any of its parent's snapshots of it."""
        self.longest = Head()
        """For a child: within one history of its parent it only grows, so this has all rows."""
        self._last_snapshot: Child | None = None

    def add_messages(self, messages: Iterable[Message]) -> None:
        self.digests.update(digest for message in messages for digest in blob_refs.digests(message))

    def add_notes(self, notes: Iterable[StepNote]) -> None:
        self.add_heads(note.head for note in {(n.state, n.files): n for n in notes}.values())

    def add_heads(self, heads: Iterable[Head]) -> None:
        for head in heads:
            self.digests.update(head.digests)
            self.workspaces.update(head.manifests)
            heads_below = [child.head for child in head.descendants]
            self.has_handoffs |= any(h.agent or h.handoff for h in (head, *heads_below))
            self.needs_new_format |= bool(head.turn.caller) or head.workspace_kind == "repository"
            self.needs_new_format |= any(h.program for h in (head, *heads_below))
            self.has_wake_ups |= bool(head.wake_ups)
            self.needs_new_format |= any(call.is_edited or call.journal for call in head.calls)
            if state := head.state:
                self.states[state.start] = max(state.stop, self.states.get(state.start, 0))
            for snapshot in head.children:
                self.children[snapshot.session_id].add_snapshot(snapshot)

    def add_snapshot(self, snapshot: Child) -> None:
        if snapshot is not self._last_snapshot:
            self._last_snapshot = snapshot
            self.add_heads([snapshot.head])
            self.queued.update(queued.number for queued in snapshot.queue)
            identities = filter(None, (queued.identity for queued in snapshot.queue))
            self.digests.update(each.caller for each in identities if each.caller)
            self.longest = max(self.longest, snapshot.head, key=_history_length)


class SessionCopy:
    """Reads everything that `source.head` refers to, then writes it in one transaction.

    Earlier checkpoints are copied, so the copy can be rewound too. Runs and events are not. What
    has been read is held encoded: the garbage collector would stop every thread to go through the
    objects of a long session.
    """

    def __init__(
        self, source: SessionRecord, used: _References | None = None, opening: Head | None = None
    ) -> None:
        self._source = source
        self._opening = opening or source.head
        """The head that the branch begins with. A child's is its parent's snapshot of it."""
        self._used = used or _References()
        self._rows: list[Frozen | bytes] = []
        self._checkpoints: list[Frozen | bytes] = []
        self._moments: dict[int, Frozen | bytes] = {}
        """By the index of the message that followed."""
        self._children: dict[str, SessionCopy] = {}
        self._chains: dict[int, list[StateEntry]] = {}
        """The state entries to copy, by the position at which each chain of patches starts."""

    async def read(self, transactor: Transactor, history: History) -> None:
        """Read the source. All that is read is immutable, so it may be running meanwhile."""
        source, head, used = self._source, self._source.head, self._used
        notes: dict[str, StepNote] = {}
        for first in range(0, head.message_count, PAGE):
            rows = await history.rows(source, first, first + PAGE, whole=False)
            self._rows += map(compact, rows)
            used.add_messages(row.message for row in rows)
            used.add_notes(row.step for row in rows if row.step)
            notes |= {row.step.setup: row.step for row in rows if row.step}
            said = ((n, row) for n, row in enumerate(rows, first) if row.message.role == "user")
            indexes = {str(row.position): index for index, row in said}
            moments = await transactor.named_records(source.id, RecordKind.MOMENT, Head, indexes)
            self._moments |= {indexes[name]: compact(moment) for name, moment in moments.items()}
            used.add_heads(moments.values())
        for first in range(0, ranges.count(head.checkpoints), PAGE):
            for span in ranges.cut(head.checkpoints, first, first + PAGE):
                page = await transactor.entries(source.id, Log.CHECKPOINTS, Checkpoint, *span)
                self._checkpoints += map(compact, page)
                used.add_heads(checkpoint.head for checkpoint in page)
        self._prompts = await all_prompts(transactor, source.id, notes.values())
        self._verdicts = await history.verdicts(source)
        numbers = map(str, used.queued)
        self._queued = await transactor.named_records(
            source.id, RecordKind.QUEUED, Message, numbers
        )
        used.add_messages(self._queued.values())
        used.add_heads([head])

        for start, stop in sorted(used.states.items()):
            self._chains[start] = await transactor.entries(
                source.id, Log.STATES, StateEntry, start, stop
            )
        self._state = await transactor.state(source.id, self._opening.state)
        snapshots = {child.session_id: child.head for child in self._opening.children}
        for session_id, of_child in used.children.items():
            child = replace(await transactor.load(session_id), head=of_child.longest)
            copy = SessionCopy(child, of_child, snapshots.get(session_id))
            await copy.read(transactor, history)
            self._children[session_id] = copy
        self._blobs = await transactor.blobs(source.id, sorted(used.digests))
        self._blobs |= await fetch_workspaces(partial(transactor.blobs, source.id), used.workspaces)

    def write(self, tx: Transaction) -> None:
        """Write the copy into a blank session, renumbering log positions to leave no gaps."""
        self._id, self._new_starts = tx.session.id, {}
        self._last_snapshot: tuple[Child, Child] | None = None
        source = self._source
        if self._used.needs_new_format:
            tx.require_new_format()
        if self._used.has_handoffs:
            tx.require_new_format()
        tx.update(
            owner=source.owner,
            title=source.title,
            limits=source.limits,
            inherited_hooks=source.hooks,
        )
        if self._used.has_wake_ups:
            tx.require_new_format()
            tx.update(first_route=source.run.route if source.run else source.first_route)
        if source.has_verdicts:
            tx.note_verdict()
        for position, verdict in self._verdicts.items():
            if (index := ranges.index_of(source.head.rows, position)) is not None:
                shrunk = verdict.mapped(lambda message: blob_refs.shrink(message, tx.blobs))
                tx.records[RecordKind.VERDICT, str(index)] = self._renumbered_verdict(shrunk)
        for start, chain in self._chains.items():
            self._new_starts[start] = tx.session.lengths[Log.STATES]
            for entry in chain:
                tx.write(Log.STATES, entry)
        for row in map(partial(as_model, Row), self._rows):
            tx.add_row(row.message, row.step and self._renumbered_note(row.step), encoded=True)
        for prompt in self._prompts:
            store_prompt(tx, prompt)
        for child in self._children.values():
            child.write(tx.adopt(self._blank_child(tx, child._source)))
            tx.records[RecordKind.CHILD, child._id] = ChildRecord()
        for position, stored in enumerate(self._checkpoints):
            checkpoint = as_model(Checkpoint, stored)
            copy = replace(
                checkpoint,
                id=ids.checkpoint_id(tx.session, position),
                session_id=tx.session.id,
                run_id=None,
                next_row=checkpoint.message_count,
                head=self._renumbered(checkpoint.head),
            )
            tx.write(Log.CHECKPOINTS, compact(copy))
        for index, moment in self._moments.items():
            renumbered = self._renumbered(as_model(Head, moment))
            tx.records[RecordKind.MOMENT, str(index)] = compact(renumbered)
        tx.records.update({(RecordKind.QUEUED, name): m for name, m in self._queued.items()})
        tx.blobs.update(self._blobs)
        tx.update(
            head=self._renumbered(self._source.head),
            run_count=max((int(number) + 1 for number in self._queued), default=0),
        )
        if patch := StateChange.between({}, self._state).patch:
            tx.emit(StatePatch(patch=patch))

    def _blank_child(self, tx: Transaction, source: SessionRecord) -> SessionRecord:
        assert source.parent
        session = tx.session
        incarnation = ids.short_hash(f"{session.incarnation}:{source.id}", 12)
        row = ranges.index_of(self._source.head.rows, source.parent.row) or 0
        depth = session.parent.depth + 1 if session.parent else 1
        parent = replace(source.parent, session_id=session.id, row=row, depth=depth)
        return blank_child(tx, source.agent, incarnation, parent)

    def _renumbered_note(self, note: StepNote) -> StepNote:
        if not note.state:
            return note
        start, stop = note.state
        new_start = self._new_starts[start]
        return replace(note, state=(new_start, new_start + stop - start))

    def _renumbered_verdict(self, verdict: Verdict) -> Verdict:
        rows, since = self._source.head.rows, verdict.since
        return replace(
            verdict,
            since=since and ranges.count(rows) - ranges.count(ranges.after(rows, since - 1)),
            earlier=verdict.earlier and self._renumbered_verdict(verdict.earlier),
        )

    def _renumbered(self, head: Head) -> Head:
        if state := head.state:
            start = self._new_starts[state.start]
            state = replace(state, start=start, stop=start + state.stop - state.start)
        copies = self._children
        calls = [
            replace(c, child=copies[c.child]._id) if c.child in copies else c for c in head.calls
        ]
        return replace(
            head,
            rows=ranges.leading(head.message_count),
            checkpoints=ranges.leading(ranges.count(head.checkpoints)),
            runs=(),
            state=state,
            step=head.step and replace(head.step, calls=tuple(calls)),
            children=tuple(copies[each.session_id]._snapshot(each) for each in head.children),
        )

    def _snapshot(self, original: Child) -> Child:
        """The parent's snapshot of this child. Heads that share the original share the copy."""
        if not (self._last_snapshot and self._last_snapshot[0] is original):
            copy = replace(original, session_id=self._id, head=self._renumbered(original.head))
            self._last_snapshot = original, copy
        return self._last_snapshot[1]


def _history_length(head: Head) -> tuple[int, int]:
    return head.message_count, ranges.count(head.checkpoints)
