"""Stops a run. The stop is the commit: workers find out afterwards, and can write nothing more."""

from helix_temporal.core import spans
from helix_temporal.core.commit import Commit
from helix_temporal.core.data import replace
from helix_temporal.core.errors import ErrorCode, Failure
from helix_temporal.core.events import RunStopped
from helix_temporal.core.messages import CallError, Message
from helix_temporal.core.records import RunStatus, SessionStatus
from helix_temporal.core.rules.ending import end_run
from helix_temporal.core.rules.staging import abandon_step

CANCELLED = Failure(
    code=ErrorCode.FRAMEWORK_CANCELLED,
    message="The turn was cancelled. Retry it, or send a new message.",
)


def interrupt(commit: Commit, streamed: str = "") -> bool:
    """Stop the live run, so that it can be resumed. False if there is none."""
    if not commit.session.is_executing:
        return False
    _halt(commit, streamed)
    commit.update_run(status=RunStatus.INTERRUPTED)
    end_run(commit, SessionStatus.INTERRUPTED, RunStopped(status=RunStatus.INTERRUPTED))
    return True


def cancel(commit: Commit, streamed: str = "") -> bool:
    """End the turn, a paused one too. False if there is none."""
    session, run = commit.session, commit.session.run
    if session.status not in (SessionStatus.ACTIVE, SessionStatus.PAUSED):
        return False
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


def _halt(commit: Commit, streamed: str) -> None:
    if streamed.strip() and commit.session.streaming:
        commit.append(replace(Message.assistant(streamed), partial=True))
    abandon_step(commit, CallError.RUN_STOPPED, "The run was stopped.")
    commit.checkpoint("stop")
