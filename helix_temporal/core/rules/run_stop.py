"""Stops a run. The stop is the commit: workers find out afterwards, and can write nothing more."""

from collections.abc import Callable

from helix_temporal.core.errors import ErrorCode, Failure
from helix_temporal.core.messages import CallError, Message
from helix_temporal.core.rules.children import UNFINISHED, look_at_children
from helix_temporal.core.rules.run_end import end_run
from helix_temporal.core.rules.step_results import abandon_step
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import ranges
from helix_temporal.core.session.events import RunStopped
from helix_temporal.core.session.head import SessionStatus
from helix_temporal.core.session.records import RunStatus
from helix_temporal.core.transaction.commit import Commit

CANCELLED = Failure(
    code=ErrorCode.FRAMEWORK_CANCELLED,
    message="The turn was cancelled. Retry it, or send a new message.",
)


def interrupt(commit: Commit, streamed: str = "") -> bool:
    """Stop the live run, so that it can be resumed. False if there is none."""
    if not commit.session.is_executing:
        return False
    _stop_children(commit, _interrupt_below)
    _halt(commit, streamed, RunStatus.INTERRUPTED)
    return True


def cancel(commit: Commit, streamed: str = "") -> bool:
    """End the turn, a paused one too. False if there is none."""
    if commit.session.status not in UNFINISHED:
        return False
    _stop_children(commit, dismiss)
    _halt(commit, streamed, RunStatus.CANCELLED)
    return True


def interrupt_tree(commit: Commit, streamed: str = "") -> bool:
    """`interrupt`, which also reaches the companions of an idle session."""
    return commit.session.status is not SessionStatus.PAUSED and (
        interrupt(commit, streamed) or _stop_children(commit, _interrupt_below)
    )


def cancel_tree(commit: Commit, streamed: str = "") -> bool:
    """`cancel`, which also reaches the companions of an idle session."""
    return cancel(commit, streamed) or _stop_children(commit, dismiss)


def dismiss(commit: Commit) -> bool:
    """Leave nothing running or waiting in a child, or below it."""
    stopped = _stop_children(commit, dismiss)
    if commit.session.status not in UNFINISHED:
        return stopped
    _halt(commit, "", RunStatus.INTERRUPTED)
    return True


def _interrupt_below(commit: Commit) -> bool:
    return interrupt(commit) or _stop_children(commit, _interrupt_below)


def _stop_children(commit: Commit, stop: Callable[[Commit], bool]) -> bool:
    busy = [c for c in commit.head.children if c.status in UNFINISHED or c.head.children]
    stopped = [stop(child) for child in commit.relatives(c.session_id for c in busy)]
    look_at_children(commit)
    return any(stopped)


def _halt(commit: Commit, streamed: str, status: RunStatus) -> None:
    session, run = commit.session, commit.session.run
    if streamed.strip() and session.streaming:
        commit.append(replace(Message.assistant(streamed), partial=True))
    abandon_step(commit, CallError.RUN_STOPPED, "The run was stopped.")
    commit.checkpoint("stop")
    error = CANCELLED if status is RunStatus.CANCELLED else None
    resting = SessionStatus.FAILED if error else SessionStatus.INTERRUPTED
    commit.update(error=error)
    is_live = run and ranges.covers(session.head.runs, run.number)
    if run and is_live and (session.is_executing or run.status.is_suspended):
        commit.update_run(status=status, error=error, pending=())
        end_run(commit, resting, RunStopped(status=status))
    else:  # A rewind or a branch paused it, so no run is waiting.
        commit.emit(RunStopped(status=status))
        commit.update(status=resting, version=session.version + 1)
