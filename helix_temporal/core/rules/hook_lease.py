"""The lease on a session's undelivered hook events, which one worker holds at a time."""

from datetime import timedelta

from helix_temporal.core.serialization import replace
from helix_temporal.core.session.events import StoredEvent, hook_for
from helix_temporal.core.session.records import Log
from helix_temporal.core.transaction.commit import Transaction

LONGEST_BACKLOG = timedelta(days=7)


def take_backlog(tx: Transaction, holder: str, lease: timedelta) -> None:
    """Take the lease, unless another has it."""
    backlog = tx.session.backlog
    if backlog and (backlog.holder == holder or (backlog.until or tx.now) <= tx.now):
        tx.update(backlog=replace(backlog, holder=holder, until=tx.now + lease))


def advance_backlog(tx: Transaction, holder: str, position: int, lease: timedelta) -> None:
    """Mark the events before `position` delivered. Renew the lease if more are waiting."""
    session = tx.session
    if not session.backlog or session.backlog.holder != holder:
        return
    later = ((position, session.lengths[Log.EVENTS]),)
    if any(hook_for(stored.event) for stored in tx.read(Log.EVENTS, StoredEvent, later)):
        tx.update(backlog=replace(session.backlog, position=position, until=tx.now + lease))
    else:
        tx.update(backlog=None)


def drop_stale_backlog(tx: Transaction) -> None:
    """Drop events that have waited for a week, since no worker with their agent is left."""
    if tx.session.backlog and tx.now > tx.session.updated_at + LONGEST_BACKLOG:
        tx.update(backlog=None)
