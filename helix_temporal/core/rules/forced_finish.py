"""Ending a turn that the model doesn't end properly: forced completion and output repairs."""

from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.messages import CallError, Message, NotExecuted, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.rules.step_results import abandon_step, stage_result
from helix_temporal.core.serialization import replace
from helix_temporal.core.transaction.commit import Transaction

REPAIRS = 2
FORCED_REQUESTS = 3

ONLY_FINISH = f"Call {FINISH} now with the final output, and call nothing else."


def force_completion(tx: Transaction) -> None:
    """Tell the model that from now on it may only call `__finish__`."""
    tx.update_head(turn=replace(tx.head.turn, forced=tx.head.turn.forced or 0))
    tx.append(Message.user(ONLY_FINISH, hidden=True))


def miss_finish(tx: Transaction) -> None:
    """Reject a reply that should have been only `__finish__`. Ask again, or fail the run."""
    turn, has_calls = tx.head.turn, bool(tx.head.step)
    misses = 0 if turn.forced is None else turn.forced + 1
    tx.update_head(turn=replace(turn, forced=misses))
    abandon_step(tx, CallError.NOT_EXECUTED, ONLY_FINISH, NotExecuted.FORCED)
    if misses >= FORCED_REQUESTS:
        message = f"The model was told {misses} times to call only {FINISH}, and didn't."
        end_by_force(tx, ErrorCode.FRAMEWORK_FORCED_COMPLETION, message)
        return
    if not has_calls:
        force_completion(tx)
    tx.checkpoint("step")


def refuse_output(tx: Transaction, error: ToolResultPart) -> None:
    """Reject a step whose `__finish__` is invalid. No call runs, and the model is told why."""
    call, repairs = tx.head.call(error.call_id), tx.head.turn.repairs
    assert call
    stage_result(tx, call, error)
    cause = f"The {FINISH} call of this step was not valid."
    abandon_step(tx, CallError.NOT_EXECUTED, cause, NotExecuted.INVALID_FINISH)
    tx.update_head(turn=replace(tx.head.turn, repairs=repairs + 1))
    if repairs < REPAIRS:
        tx.checkpoint("step")
    else:
        message = f"The output was still not valid after {REPAIRS} repairs. {error.text}"
        end_by_force(tx, ErrorCode.FRAMEWORK_INVALID_OUTPUT, message)


def end_by_force(tx: Transaction, code: ErrorCode, message: str) -> None:
    """Fail the live run with a checkpoint, so that a retry keeps all that it did."""
    fail_run(tx, tx.session.fence, HelixError(message, code).failure, forced=True)
