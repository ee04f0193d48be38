"""Stops a run. The stop is the commit: workers find out afterwards, and can write nothing more."""

from collections.abc import Callable

from helix_temporal.core import spans
from helix_temporal.core.commit import Commit
from helix_temporal.core.data import replace
from helix_temporal.core.errors import ErrorCode, Failure
from helix_temporal.core.events import RunStopped
from helix_temporal.core.head import SessionStatus
from helix_temporal.core.messages import CallError, Message
from helix_temporal.core.records import RunStatus
from helix_temporal.core.rules.ending import end_run
from helix_temporal.core.rules.family import UNFINISHED, look_at_children
from helix_temporal.core.rules.staging import abandon_step

CANCELLED = Failure(
    code=ErrorCode.FRAMEWORK_CANCELLED,
    message="The turn was cancelled. Retry it, or send a new message.",
)


def interrupt(commit: Commit, streamed: str = "") -> bool:
    """Stop the live run, so that it can be resumed. False if there is none."""
    if not commit.session.is_executing:
        return commit.session.status is not SessionStatus.PAUSED and _stop_children(
            commit, interrupt
        )
    _stop_children(commit, interrupt)
    _halt(commit, streamed)
    commit.update_run(status=RunStatus.INTERRUPTED)
    end_run(commit, SessionStatus.INTERRUPTED, RunStopped(status=RunStatus.INTERRUPTED))
    return True


def cancel(commit: Commit, streamed: str = "") -> bool:
    """End the turn, a paused one too. False if there is none."""
    session, run = commit.session, commit.session.run
    if session.status not in (SessionStatus.ACTIVE, SessionStatus.PAUSED):
        return _stop_children(commit, dismiss)
    _stop_children(commit, dismiss)
    _halt(commit, streamed)
    commit.update(error=CANCELLED)
    stopped = RunStopped(status=RunStatus.CANCELLED)
    is_the_turn_s = run and spans.covers(session.head.runs, run.number)
    if run and is_the_turn_s and (session.is_executing or run.status.is_suspended):
        commit.update_run(status=RunStatus.CANCELLED, error=CANCELLED, pending=())
        end_run(commit, SessionStatus.FAILED, stopped)
    else:  # A rewind or a branch paused it.
        commit.emit(stopped)
        commit.update(status=SessionStatus.FAILED, version=session.version + 1)
    return True


def dismiss(commit: Commit) -> bool:
    """Leave nothing running or waiting in a child, or below it."""
    stopped = _stop_children(commit, dismiss)
    return (interrupt(commit) if commit.session.is_executing else cancel(commit)) or stopped


def _stop_children(commit: Commit, stop: Callable[[Commit], bool]) -> bool:
    busy = [c for c in commit.head.children if c.status in UNFINISHED or c.head.children]
    stopped = [stop(child) for child in commit.relatives(c.session_id for c in busy)]
    look_at_children(commit)
    return any(stopped)


def _halt(commit: Commit, streamed: str) -> None:
    if streamed.strip() and commit.session.streaming:
        commit.append(replace(Message.assistant(streamed), partial=True))
    abandon_step(commit, CallError.RUN_STOPPED, "The run was stopped.")
    commit.checkpoint("stop")
