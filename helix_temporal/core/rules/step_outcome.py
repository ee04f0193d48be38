"""What the workflow is told about a step. It is read from the store, so a retry gets the same."""

from collections.abc import Collection

from helix_temporal.core.activity_payloads import PendingToolCall, StepInput, StepResult, lanes_of
from helix_temporal.core.errors import Failure
from helix_temporal.core.rules.model_reply import step_key
from helix_temporal.core.session.head import Call
from helix_temporal.core.session.records import Log, RecordKind, Row, RunStatus
from helix_temporal.core.session.side_records import StepRecord
from helix_temporal.core.transaction.snapshot import SessionSnapshot


def step_outcome(snapshot: SessionSnapshot, step: StepInput) -> StepResult | Failure | None:
    """The step's reply, or the run's failure. `None` while another attempt is at work on it.

    The calls and the next step's number are the latest, so a workflow that is behind catches up.
    One that is ahead, since the store was restored from a backup, goes back.
    """
    run, head = snapshot.run_for_fence(step.fence), snapshot.head
    if run.error and run.status is RunStatus.FAILED:
        return run.error
    is_live = run.status is RunStatus.RUNNING
    done = snapshot.record(RecordKind.STEP, StepRecord, step_key(run.id, step.step))
    moves_to = run.route if is_live and step.has_moved(run.route) else None
    is_ahead = step.step > run.steps
    has_calls = is_live and bool(head.step) and not run.route.program  # A program runs its own.
    if is_live and not (done or has_calls or moves_to or is_ahead):
        return None
    replied = ((done.row, done.row + 1),) if done and done.row is not None else ()
    return StepResult(
        new_messages=tuple(row.message for row in snapshot.read(Log.ROWS, Row, replied)),
        base_message_count=done.base_message_count if done else head.message_count,
        calls=tuple(_pending(call) for call in head.left_to_run if has_calls),
        launches=done.launches if done else (),
        awaited=tuple(_pending(call) for call in head.calls if is_live and call.awaits_child),
        finish_call_id=head.step.winner if is_live and head.step else done.winner if done else None,
        moves_to=moves_to,
        next_step=run.steps,
        status=run.status,
    )


def eager_call_ids(
    snapshot: SessionSnapshot, step: StepResult, quick: Collection[str]
) -> list[str]:
    """The calls that the reply's own commit may start, for the same activity to run.

    That is the first call of each lane, in a plain step of a local agent on the built-in loop.
    For any other agent, the step must also have a single lane, of `quick` tools with no task
    queue. Several lanes get an activity each, so that a worker's bound on activities holds.
    """
    route = snapshot.run.route
    is_plain = not (step.launches or step.awaited or step.finish_call_id or route.workflow)
    is_local = route.local and all(call.placement.local for call in step.calls)
    lanes = lanes_of(step.calls)
    is_quick = len(lanes) == 1 and all(
        call.name in quick and not call.placement.task_queue for call in step.calls
    )
    # Hooks and timers follow the commit. A crash meanwhile would leave the outcome unknown.
    is_delayed = snapshot.session.backlog or snapshot.head.deadlines
    if is_plain and (is_local or is_quick) and not is_delayed:
        return [lane[0].call_id for lane in lanes]
    return []


def _pending(call: Call) -> PendingToolCall:
    return PendingToolCall(call_id=call.id, name=call.part.name, placement=call.placement)
