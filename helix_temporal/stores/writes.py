"""Encodes a transaction as the write that a backend applies."""

from helix_temporal.core.serialization import Frozen, encode
from helix_temporal.core.session.bulk import Bulk, is_wide, wide_head_of
from helix_temporal.core.session.events import StoredEvent
from helix_temporal.core.session.head import FOR_PEOPLE, SessionStatus
from helix_temporal.core.session.records import Log, RecordKind, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.stores import keys
from helix_temporal.stores.backend import SLEEPING, Delete, Index, Put, Stored
from helix_temporal.stores.head_log import HeadLogWriter


def has_wide_head(tx: Transaction) -> bool:
    """Whether `tx` has anything to put in the head log."""
    stored = [*(entry for _, _, entry in tx.entries), *tx.records.values()]
    return is_wide(tx.session) or any(map(wide_head_of, stored))


def write_of(tx: Transaction, *, uses_head_log: bool) -> Put | Delete:
    """Seal `tx`, and give its write. Without the head log, each head is stored whole, in place."""
    key, before = keys.session_key(tx.session.id), tx.before
    if tx.deletes:
        return Delete(key, keys.revision(before))
    head_log = HeadLogWriter(before) if uses_head_log else None

    def pack(stored: Frozen | bytes) -> bytes:
        if isinstance(stored, bytes):
            return stored
        if isinstance(stored, StoredEvent):
            return encode(stored.for_older_releases())
        return encode(head_log.shrink(stored) if head_log else stored)

    records = [
        (kind.value, keys.escape(name), None if record is None else pack(record))
        for (kind, name), record in tx.records.items()
    ]
    records += [(RecordKind.BLOB.value, digest, data) for digest, data in tx.blobs.items()]
    # Rows stay encoded, since the history cache takes them in that form.
    tx.entries = [(log, at, pack(e) if log is Log.ROWS else e) for log, at, e in tx.entries]
    entries = [(log.value, position, pack(entry)) for log, position, entry in tx.entries]
    session = tx.seal()
    if head_log:
        session = tx.session = head_log.finish(session)
        entries += head_log.entries
    return Put(
        key=key,
        expected=keys.revision(before) if before.revision else None,
        stored=Stored(
            keys.revision(session),
            encode(Bulk().put_into(session) if session.head_ref else session),
        ),
        index=Index(
            app=keys.escape(session.app),
            agent=keys.escape(session.agent),
            owner=keys.escape(session.owner or ""),
            status=_indexed_status(session),
            position=keys.position(session),
            updated_at=keys.microseconds(session.updated_at),
            due_at=keys.microseconds(session.due_at) if session.due_at else None,
        ),
        entries=entries,
        records=records,
    )


def _indexed_status(session: SessionRecord) -> str:
    if session.status is SessionStatus.PAUSED and session.head.is_sleeping:
        waits = (call.wait for call in session.head.waiting)
        if not any(wait and wait.kind in FOR_PEOPLE for wait in waits):
            return SLEEPING
    return session.status.value
