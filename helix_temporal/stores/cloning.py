"""Copies a session as it was at one moment. The copy shares nothing with it."""

from functools import partial

from helix_temporal.core import ids, previews, spans
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.data import replace
from helix_temporal.core.events import StatePatch
from helix_temporal.core.records import Checkpoint, Head, Log, SessionRecord, Side, StateEntry
from helix_temporal.stores.history import History
from helix_temporal.stores.ledger import Ledger
from helix_temporal.workspaces.fetching import fetch_workspaces


class Copy:
    """Reads all that `source.head` needs, to be written to a new session in one commit.

    Its earlier checkpoints come along, so the copy can be rewound too. Runs and events stay behind.
    """

    def __init__(self, source: SessionRecord) -> None:
        self._source = source
        self._chains: dict[int, list[StateEntry]] = {}
        """The states that are needed, by where each chain of patches starts."""

    async def read(self, ledger: Ledger, history: History) -> None:
        """Read from the source. Nothing that is read ever changes."""
        source, head = self._source, self._source.head
        self._messages = await history.read(source, whole=False)
        self._checkpoints = [
            checkpoint
            for span in head.checkpoints
            for checkpoint in await ledger.entries(source.id, Log.CHECKPOINTS, Checkpoint, *span)
        ]
        rows = enumerate(zip(spans.positions(head.rows), self._messages, strict=True))
        said = {str(position): index for index, (position, m) in rows if m.role == "user"}
        moments = await ledger.named_records(source.id, Side.MOMENT, Head, said)
        self._moments = {said[position]: moment for position, moment in moments.items()}

        heads = [head, *moments.values(), *(checkpoint.head for checkpoint in self._checkpoints)]
        states = sorted((each.state.start, each.state.stop) for each in heads if each.state)
        for start, stop in dict(states).items():
            self._chains[start] = await ledger.entries(
                source.id, Log.STATES, StateEntry, start, stop
            )
        self._state = await ledger.state(source.id, head.state)
        digests = {digest for message in self._messages for digest in previews.digests(message)}
        digests.update(digest for each in heads for digest in each.digests)
        self._blobs = await ledger.blobs(source.id, sorted(digests))
        roots = (each.workspace for each in heads)
        self._blobs |= await fetch_workspaces(partial(ledger.blobs, source.id), roots)

    def write(self, commit: Commit) -> None:
        """Fill a blank session. Its logs have no gaps, so every position is a new one."""
        starts = {}
        for start, chain in self._chains.items():
            starts[start] = commit.session.lengths[Log.STATES]
            for entry in chain:
                commit.write(Log.STATES, entry)
        for message in self._messages:
            commit.add_row(message)
        for position, checkpoint in enumerate(self._checkpoints):
            copy = replace(
                checkpoint,
                id=ids.checkpoint_id(commit.session, position),
                session_id=commit.session.id,
                run_id=None,
                next_row=checkpoint.message_count,
                head=_renumbered(checkpoint.head, starts),
            )
            commit.write(Log.CHECKPOINTS, copy)
        for index, moment in self._moments.items():
            commit.records[Side.MOMENT, str(index)] = _renumbered(moment, starts)
        commit.blobs.update(self._blobs)
        commit.update(head=_renumbered(self._source.head, starts))
        if patch := StateChange.between({}, self._state).patch:
            commit.emit(StatePatch(patch=patch))


def _renumbered(head: Head, starts: dict[int, int]) -> Head:
    if state := head.state:
        start = starts[state.start]
        state = replace(state, start=start, stop=start + state.stop - state.start)
    return replace(
        head,
        rows=spans.leading(head.message_count),
        checkpoints=spans.leading(spans.count(head.checkpoints)),
        runs=(),
        state=state,
    )
