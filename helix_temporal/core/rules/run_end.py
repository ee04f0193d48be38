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
from helix_temporal.core.session.records import ChildRecord, Fence, Log, RecordKind, RunStatus
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.core.transaction.reads import RecordsRead


def complete_run(tx: Transaction, output: Output) -> None:
    """The turn has its answer."""
    output = blob_refs.shrink_part(output, tx.blobs)
    for_parent = output if tx.session.parent else None
    tx.update_head(turn=replace(tx.head.turn, is_complete=True, output=for_parent))
    tx.checkpoint("turn_end")
    tx.update_run(status=RunStatus.COMPLETED, output=output)
    end_run(tx, SessionStatus.COMPLETED, RunCompleted(output=output, usage=tx.run.usage))


def fail_run(tx: Transaction, fence: Fence, failure: Failure, *, forced: bool = False) -> None:
    """The run can't go on. Its steps stay, and only a `forced` ending is a checkpoint."""
    tx.check_fence(fence)
    abandon_step(tx, CallError.NOT_EXECUTED, f"The run failed ({failure.code}).")
    if forced:
        tx.checkpoint("forced_end")
    tx.update_run(status=RunStatus.FAILED, error=failure)
    tx.update(error=failure)
    end_run(tx, SessionStatus.FAILED, RunFailed(error=failure))


def end_run(tx: Transaction, status: SessionStatus, last_event: Event) -> None:
    """Release the session, and file the run."""
    tx.emit(replace(last_event, run_id=tx.run.id), ends_attempt=True)
    tx.update_run(ended_at=tx.now, end_event=tx.session.lengths[Log.EVENTS])
    session = tx.session
    if session.is_executing and not tx.run.taken_back:
        tx.ended_runs.append(tx.run)
    seconds = session.spent(tx.now).seconds
    tx.update(status=status, version=session.version + 1, seconds=seconds)
    tx.records[RecordKind.RUN, tx.run.id] = tx.run


def delete(tx: Transaction) -> None:
    """Remove the session and all below it. A live run finds its fence gone."""
    refuse_if_child(tx.session)
    level = [tx]
    while level:
        for member in level:
            member.deletes = True
        tx.reads.all(RecordsRead(d.session.id, RecordKind.CHILD, ChildRecord) for d in level)
        level = tx.relatives(c for d in level for c in d.all_records(RecordKind.CHILD, ChildRecord))


def expire(tx: Transaction, cutoff: datetime) -> bool:
    """Remove a tree if it has been idle since before `cutoff`, and waits for nobody."""
    session = tx.session
    statuses = [session.status, *(child.status for child in session.head.descendants)]
    if session.updated_at < cutoff and not session.parent and not set(statuses) & set(UNFINISHED):
        delete(tx)
    return tx.deletes
