"""The seam between the turn loop and an engine: all the commands that a workflow gives."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import NoReturn, Protocol

from helix_temporal.core.activity_payloads import Activity, TurnInput, Wire
from helix_temporal.core.errors import Failure
from helix_temporal.core.session.records import Route


@dataclass(frozen=True)
class Job:
    """One activity to run: where it goes, and how long it may take."""

    name: Activity
    wire: Wire
    timeout: timedelta
    backoff: tuple[timedelta, timedelta] | None = None
    """The first and the longest wait between attempts, if not the engine's default."""
    local: bool = False
    """It runs in the workflow's own process, without a trip through a task queue."""
    task_queue: str | None = None
    queue_timeout: timedelta | None = None
    heartbeat_timeout: timedelta | None = None


class QueueTimeoutError(Exception):
    """No worker took a job within its `queue_timeout`."""


class Scheduler(Protocol):
    """Carries out the commands of one workflow."""

    async def execute(self, job: Job) -> Wire:
        """Run an activity, with its retries. Raises `QueueTimeoutError`, or see `failure_of`."""

    def failure_of(self, error: Exception) -> Failure | None:
        """The failure behind an error from an activity. `None` for any other error."""

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        """Start a child's run without waiting for it, unless it has been started already."""

    def on_wake(self, handler: Callable[[], None]) -> None:
        """Call `handler` at each wake signal."""

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        """Return once a wake signal has made `condition` true, or after `timeout`."""

    def patched(self, patch: str) -> bool:
        """Whether this workflow has a change. It hasn't if it replays a history from before."""

    def is_history_long(self) -> bool:
        """Whether it is time to continue as new, by the engine's own measure."""

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        """Go on in a fresh history, here or on another route."""

    def fail(self, failure: Failure) -> NoReturn:
        """End the workflow as failed."""


current_scheduler: ContextVar[Scheduler] = ContextVar("current_scheduler")
"""How an engine other than Temporal gets its scheduler past an application's own workflow class."""
