"""Applies rules to one session held in a dict, with no store and no event loop."""

from collections import defaultdict
from datetime import UTC, datetime

from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.session.records import Log, Route, SessionRecord
from helix_temporal.core.transaction import reads
from helix_temporal.core.transaction.commit import Transaction

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ROUTE = Route(version="v", task_queue="q")


class Offline:
    def __init__(self):
        self.session = SessionRecord(
            id="s", incarnation="0" * 12, app="app", agent="a", created_at=NOW, updated_at=NOW
        )
        self.logs = defaultdict(list)
        self.records = {}
        self.manifest = None
        self.now = NOW

    def apply(self, rule, *arguments):
        known = reads.Reads()
        while True:
            tx = Transaction(self.session, self.now, known, InputLimits())
            try:
                value = rule(tx, *arguments)
                break
            except reads.ReadRequired as unread:
                known.update({need: self._read(need) for need in unread.missing})
        self.session = tx.seal()
        self.records.update(tx.records)
        for log, _, entry in tx.entries:
            self.logs[log].append(entry)
        return value

    @property
    def messages(self):
        return [row.message for row in self.logs[Log.ROWS]]

    @property
    def events(self):
        return [stored.event for stored in self.logs[Log.EVENTS]]

    def _read(self, need):
        match need:
            case reads.RecordRead(_, side, _, name):
                return self.records.get((side, name))
            case reads.RecordsRead(_, side, _):
                return {name: r for (of, name), r in self.records.items() if of is side and r}
            case reads.EntriesRead(_, log, _, start, stop):
                return self.logs[log][start:stop]
            case reads.StateRead(_, ref):
                return self.logs[Log.STATES][ref.start].value
            case reads.ManifestRead():
                return self.manifest
            case reads.RouteRead():
                return ROUTE
        return None
