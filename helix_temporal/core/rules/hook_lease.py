"""Hooks follow the event log. One worker at a time has the lease on what they haven't seen."""

from datetime import timedelta

from helix_temporal.core.serialization import replace
from helix_temporal.core.session.events import StoredEvent, hook_for
from helix_temporal.core.session.records import Log
from helix_temporal.core.transaction.commit import Commit

LONGEST_BACKLOG = timedelta(days=7)


def take_backlog(commit: Commit, holder: str, lease: timedelta) -> None:
    """Take the lease, unless another has it."""
    backlog = commit.session.backlog
    if backlog and (backlog.holder == holder or (backlog.until or commit.now) <= commit.now):
        commit.update(backlog=replace(backlog, holder=holder, until=commit.now + lease))


def advance_backlog(commit: Commit, holder: str, position: int, lease: timedelta) -> None:
    """The hooks have seen the events before `position`. The holder goes on with any that follow."""
    session = commit.session
    if not session.backlog or session.backlog.holder != holder:
        return
    later = ((position, session.lengths[Log.EVENTS]),)
    if any(hook_for(stored.event) for stored in commit.read(Log.EVENTS, StoredEvent, later)):
        commit.update(backlog=replace(session.backlog, position=position, until=commit.now + lease))
    else:
        commit.update(backlog=None)


def drop_stale_backlog(commit: Commit) -> None:
    """For a worker that lacks the agent. After this long, none that has it is coming back."""
    if commit.session.backlog and commit.now > commit.session.updated_at + LONGEST_BACKLOG:
        commit.update(backlog=None)
