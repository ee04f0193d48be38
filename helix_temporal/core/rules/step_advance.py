"""What becomes of the open step after a change, decided on the latest facts."""

from helix_temporal.core.messages import Output
from helix_temporal.core.planner import ACKNOWLEDGEMENT
from helix_temporal.core.rules.inbox import deliver_steers
from helix_temporal.core.rules.late_answers import deliver_late_answers
from helix_temporal.core.rules.run_end import complete_run, end_run
from helix_temporal.core.rules.run_start import claim
from helix_temporal.core.rules.step_results import close_step, stage
from helix_temporal.core.session.events import PendingCall, RunPaused
from helix_temporal.core.session.head import OpenStep, SessionStatus
from helix_temporal.core.session.records import RunStatus
from helix_temporal.core.transaction.commit import Commit


def settle(commit: Commit) -> None:
    """Go on, suspend, resume or finish. Every change to the open step ends here."""
    if not commit.head.step:
        return
    head, resumes = commit.head, not commit.session.is_executing
    has_running_child = any(child.status is SessionStatus.ACTIVE for child in head.awaited)
    needs_someone = bool(head.waiting or head.awaited)
    if resumes:
        if needs_someone and not has_running_child:
            return
        claim(commit, "resume", commit.route())
    if head.runnable or has_running_child:
        return
    if needs_someone and commit.session.steers:
        deliver_steers(commit)
    elif needs_someone:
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
    if commit.head.awaited:
        status = RunStatus.SUSPENDED_AWAITING_CHILDREN
    pending = tuple(commit.head.pending(commit.session.id))
    commit.checkpoint("suspension")
    commit.update_run(status=status, pending=pending)
    paused = RunPaused(status=status, pending=tuple(map(PendingCall.of, pending)))
    end_run(commit, SessionStatus.PAUSED, paused)
