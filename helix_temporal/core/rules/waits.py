"""Calls that wait for someone: opening them, and their deadlines."""

from collections.abc import Collection
from datetime import timedelta

from helix_temporal.core.rules.step_advance import settle
from helix_temporal.core.rules.step_results import announce, put_call
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.events import ToolApprovalRequest
from helix_temporal.core.session.head import Answer, Call
from helix_temporal.core.session.records import CallRecord, Marker, Side
from helix_temporal.core.transaction.commit import Commit


def open_wait(commit: Commit, call: Call) -> None:
    """Ask for a call's answer, with a deadline that starts now."""
    assert call.wait
    opening, timeout = commit.session.opening_count + 1, call.wait.timeout
    deadline = None if timeout is None else commit.now + timedelta(seconds=timeout)
    wait = replace(call.wait, opening=opening, deadline=deadline)
    call = replace(call, wait=wait)
    commit.update(opening_count=opening)
    note_wait(commit, call)
    if wait.kind == "client":
        call = announce(commit, call)
    else:
        part = call.part
        commit.emit(
            ToolApprovalRequest(call_id=call.id, name=part.name, call=part, deadline=deadline)
        )
    put_call(commit, call)


def note_wait(commit: Commit, call: Call) -> None:
    """Keep what a call waits for, to judge the answers that come after its step has closed."""
    if record := commit.record(Side.CALL, CallRecord, call.id):
        commit.records[Side.CALL, call.id] = replace(record, wait=call.wait)


def expire(commit: Commit, openings: Collection[int]) -> None:
    """Make the timeout the answer of those of these openings that still wait."""
    late = [call for call in commit.head.waiting if call.wait and call.wait.opening in openings]
    for call in late:
        put_call(commit, replace(call, answer=Answer(submitted_at=commit.now, timed_out=True)))
    if late:
        settle(commit)


def expire_overdue(commit: Commit) -> None:
    """Do the work of timers that were never set, or were lost."""
    expire(commit, [opening for opening, at in commit.head.deadlines.items() if at <= commit.now])


def reap_markers(commit: Commit) -> None:
    """Forget the calls that got their results longer ago than the retention period."""
    oldest = commit.session.oldest_marker
    cutoff = commit.now - timedelta(days=commit.limits.marker_days)
    if oldest is None or oldest > cutoff:
        return
    markers = commit.all_records(Side.MARKER, Marker)
    commit.records.update(
        {(Side.MARKER, name): None for name, m in markers.items() if m.at <= cutoff}
    )
    commit.update(
        oldest_marker=min((m.at for m in markers.values() if m.at > cutoff), default=None)
    )
