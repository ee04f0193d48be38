"""How a run ends. Its status and its last event are always one commit."""

from datetime import datetime

from helix_temporal.core.errors import Failure
from helix_temporal.core.messages import CallError, Output
from helix_temporal.core.rules.children import UNFINISHED, refuse_if_child
from helix_temporal.core.rules.step_results import abandon_step
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.events import Event, RunCompleted, RunFailed
from helix_temporal.core.session.head import SessionStatus
from helix_temporal.core.session.records import ChildRecord, Fence, Log, RunStatus, Side
from helix_temporal.core.transaction.commit import Commit
from helix_temporal.core.transaction.reads import RecordsNeed


def complete_run(commit: Commit, output: Output) -> None:
    """The turn has its answer."""
    output = blob_refs.shrink_part(output, commit.blobs)
    for_parent = output if commit.session.parent else None
    commit.update_head(turn=replace(commit.head.turn, is_complete=True, output=for_parent))
    commit.checkpoint("turn_end")
    commit.update_run(status=RunStatus.COMPLETED, output=output)
    end_run(commit, SessionStatus.COMPLETED, RunCompleted(output=output, usage=commit.run.usage))


def fail_run(commit: Commit, fence: Fence, failure: Failure, *, forced: bool = False) -> None:
    """The run can't go on. Its steps stay, and only a `forced` ending is a checkpoint."""
    commit.hold(fence)
    abandon_step(commit, CallError.NOT_EXECUTED, f"The run failed ({failure.code}).")
    if forced:
        commit.checkpoint("forced_end")
    commit.update_run(status=RunStatus.FAILED, error=failure)
    commit.update(error=failure)
    end_run(commit, SessionStatus.FAILED, RunFailed(error=failure))


def end_run(commit: Commit, status: SessionStatus, last_event: Event) -> None:
    """Release the session, and file the run."""
    commit.emit(replace(last_event, run_id=commit.run.id), ends_attempt=True)
    commit.update_run(ended_at=commit.now, end_event=commit.session.lengths[Log.EVENTS])
    session = commit.session
    if session.is_executing and not commit.run.taken_back:
        commit.ended_runs.append(commit.run)
    seconds = session.spent(commit.now).seconds
    commit.update(status=status, version=session.version + 1, seconds=seconds)
    commit.records[Side.RUN, commit.run.id] = commit.run


def delete(commit: Commit) -> None:
    """Remove the session and all below it. A live run finds its fence gone."""
    refuse_if_child(commit.session)
    level = [commit]
    while level:
        for draft in level:
            draft.deletes = True
        commit.facts.all(RecordsNeed(d.session.id, Side.CHILD, ChildRecord) for d in level)
        level = commit.relatives(c for d in level for c in d.all_records(Side.CHILD, ChildRecord))


def expire(commit: Commit, cutoff: datetime) -> bool:
    """Remove a tree if it has been idle since before `cutoff`, and waits for nobody."""
    session = commit.session
    statuses = [session.status, *(child.status for child in session.head.descendants)]
    if session.updated_at < cutoff and not session.parent and not set(statuses) & set(UNFINISHED):
        delete(commit)
    return commit.deletes
