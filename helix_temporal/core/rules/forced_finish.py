"""How a turn comes to its end when the model doesn't simply say so: limits, repairs and force."""

from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.messages import CallError, Message, NotExecuted, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.rules.step_results import abandon_step, stage
from helix_temporal.core.serialization import replace
from helix_temporal.core.transaction.commit import Commit

REPAIRS = 2
FORCED_REQUESTS = 3

ONLY_FINISH = f"Call {FINISH} now with the final output, and call nothing else."


def force_completion(commit: Commit) -> None:
    """From here on the model may do nothing but finish."""
    commit.update_head(turn=replace(commit.head.turn, forced=commit.head.turn.forced or 0))
    commit.append(Message.user(ONLY_FINISH, hidden=True))


def miss_finish(commit: Commit) -> None:
    """The reply had to be a finish, and is prose or has another call. Nothing of it runs."""
    turn, has_calls = commit.head.turn, bool(commit.head.step)
    misses = 0 if turn.forced is None else turn.forced + 1
    commit.update_head(turn=replace(turn, forced=misses))
    abandon_step(commit, CallError.NOT_EXECUTED, ONLY_FINISH, NotExecuted.FORCED)
    if misses >= FORCED_REQUESTS:
        message = f"The model was told {misses} times to call only {FINISH}, and didn't."
        end_by_force(commit, ErrorCode.FRAMEWORK_FORCED_COMPLETION, message)
        return
    if not has_calls:
        force_completion(commit)
    commit.checkpoint("step")


def refuse_output(commit: Commit, error: ToolResultPart) -> None:
    """The step's `__finish__` is not valid. Nothing runs, and the model sees why."""
    call, repairs = commit.head.call(error.call_id), commit.head.turn.repairs
    assert call
    stage(commit, call, error)
    cause = f"The {FINISH} call of this step was not valid."
    abandon_step(commit, CallError.NOT_EXECUTED, cause, NotExecuted.INVALID_FINISH)
    commit.update_head(turn=replace(commit.head.turn, repairs=repairs + 1))
    if repairs < REPAIRS:
        commit.checkpoint("step")
    else:
        message = f"The output was still not valid after {REPAIRS} repairs. {error.text}"
        end_by_force(commit, ErrorCode.FRAMEWORK_INVALID_OUTPUT, message)


def end_by_force(commit: Commit, code: ErrorCode, message: str) -> None:
    """Fail the live run at a checkpoint: all that it did stands."""
    fail_run(commit, commit.session.fence, HelixError(message, code).failure, forced=True)
