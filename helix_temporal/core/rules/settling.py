"""What becomes of the open step after a change, decided on the latest facts."""

from helix_temporal.core.commit import Commit
from helix_temporal.core.events import PendingCall, RunPaused
from helix_temporal.core.records import RunStatus, SessionStatus
from helix_temporal.core.rules.ending import end_run
from helix_temporal.core.rules.late import deliver_late_answers
from helix_temporal.core.rules.staging import close_step
from helix_temporal.core.rules.starting import claim


def settle(commit: Commit) -> None:
    """Go on, suspend or resume. Every change to the open step ends here, so none is missed."""
    if not commit.head.step:
        return
    resumes = not commit.session.is_executing
    if resumes:
        if commit.head.waiting:
            return
        claim(commit, "resume", commit.route())
    if any(call.is_runnable for call in commit.head.calls):
        return
    if commit.head.waiting:
        _suspend(commit)
        return
    close_step(commit)
    commit.checkpoint("step")
    if resumes:
        deliver_late_answers(commit)


def _suspend(commit: Commit) -> None:
    has_run = any(call.nonce for call in commit.head.calls)
    status = RunStatus.SUSPENDED_STEP_PARTIAL if has_run else RunStatus.SUSPENDED_CLIENT_TOOL
    pending = commit.head.waiting
    commit.checkpoint("suspension")
    commit.update_run(status=status, pending=pending)
    paused = RunPaused(status=status, pending=tuple(map(PendingCall.of, pending)))
    end_run(commit, SessionStatus.PAUSED, paused)
