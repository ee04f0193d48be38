"""What an engine tells an activity, and the two ways in which an activity fails."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from helix_temporal.core.errors import Failure
from helix_temporal.core.rules.model_retry import Sleep
from helix_temporal.core.session.records import Fence

SHORTEST_SLEEP = 0.001
"""To Temporal, a delay of zero means its default one."""

working_on: ContextVar[Fence | None] = ContextVar("working_on", default=None)
"""The run that this task is busy with, for its log lines."""


@dataclass(frozen=True)
class ActivityContext:
    """One attempt at an activity."""

    attempt: int
    is_worker_stopping: Callable[[], bool] = lambda: False
    has_progressed: bool = False
    """An earlier attempt called `note_progress`."""
    note_progress: Callable[[], None] = lambda: None
    is_surely_first: bool = False
    """No attempt came before. `attempt` doesn't prove that, where a crash restarts the count."""


@dataclass(eq=False)
class RetryLaterError(Exception):
    """Has the engine run the activity again, after `delay` seconds if one is given."""

    failure: Failure
    delay: float | None = None
    is_routine: bool = False
    """Nothing is wrong, so it is not worth a warning."""


@dataclass(eq=False)
class ActivityFailedError(Exception):
    """Fails the activity for good."""

    failure: Failure


def retry_after(sleep: Sleep) -> RetryLaterError:
    """The error that has the engine run the activity again after `sleep`."""
    return RetryLaterError(sleep.failure, max(sleep.seconds, SHORTEST_SLEEP), is_routine=True)
