"""What becomes of the open step after a change, decided on the latest facts."""

from helix_temporal.core.commit import Commit
from helix_temporal.core.events import PendingCall, RunPaused
from helix_temporal.core.messages import Output
from helix_temporal.core.planner import ACKNOWLEDGEMENT
from helix_temporal.core.records import OpenStep, RunStatus, SessionStatus
from helix_temporal.core.rules.ending import complete_run, end_run
from helix_temporal.core.rules.late import deliver_late_answers
from helix_temporal.core.rules.queueing import deliver_steers
from helix_temporal.core.rules.staging import close_step, stage
from helix_temporal.core.rules.starting import claim


def settle(commit: Commit) -> None:
    """Go on, suspend, resume or finish. Every change to the open step ends here."""
    if not commit.head.step:
        return
    resumes = not commit.session.is_executing
    if resumes:
        if commit.head.waiting:
            return
        claim(commit, "resume", commit.route())
    if commit.head.runnable:
        return
    if commit.head.waiting and commit.session.steers:
        deliver_steers(commit)
    elif commit.head.waiting:
        _suspend(commit)
    elif not (resumes and commit.head.step.winner):  # A run ends on a worker, in its workflow.
        _close(commit, commit.head.step)
        if resumes:
            deliver_late_answers(commit)


def _close(commit: Commit, step: OpenStep) -> None:
    winner, output = commit.head.call(step.winner or ""), step.output
    if winner and output:
        stage(commit, winner, winner.part.answer(ACKNOWLEDGEMENT))
    elif winner and (result := winner.result) and not result.is_error:
        output = Output(text=result.text, is_json=result.is_json, ref=result.ref)
    close_step(commit)
    if output:
        complete_run(commit, output)
    else:
        commit.checkpoint("step")


def _suspend(commit: Commit) -> None:
    has_run = any(call.nonce for call in commit.head.calls)
    status = RunStatus.SUSPENDED_STEP_PARTIAL if has_run else RunStatus.SUSPENDED_CLIENT_TOOL
    pending = commit.head.waiting
    commit.checkpoint("suspension")
    commit.update_run(status=status, pending=pending)
    paused = RunPaused(status=status, pending=tuple(map(PendingCall.of, pending)))
    end_run(commit, SessionStatus.PAUSED, paused)
