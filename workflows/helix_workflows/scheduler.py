"""All that a run's steps ask of whatever runs them, and how Temporal does it."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Protocol, cast

from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from helix_temporal.core.activity_payloads import (
    TURN_WORKFLOW,
    WAKE_SIGNAL,
    Activity,
    TurnInput,
    Wire,
)
from helix_temporal.core.session.records import Route


@dataclass(frozen=True)
class Job:
    """One activity: where it goes, and how long it may take."""

    name: Activity
    wire: Wire
    timeout: timedelta
    retries: RetryPolicy | None = None
    local: bool = False
    local_retry_threshold: timedelta | None = None
    task_queue: str | None = None
    queue_timeout: timedelta | None = None
    heartbeat_timeout: timedelta | None = None


class Scheduler(Protocol):
    """Carries out one workflow's commands. The test kit has the only other."""

    async def execute(self, job: Job) -> Wire:
        """Run an activity, with its retries. One that fails for good raises `ActivityError`."""

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        """Start a child's run and leave it to itself, unless it has been started already."""

    def on_wake(self, handler: Callable[[], None]) -> None:
        """Call `handler` at each nudge."""

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        """Return once a nudge has made `condition` true, or after `timeout`."""

    def patched(self, gate: str) -> bool:
        """Whether this workflow has the change that `gate` names."""

    def is_history_long(self) -> bool:
        """Whether it is time to continue as new, by the scheduler's own measure."""

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        """Go on in a fresh history, here or on another route."""


class TemporalScheduler:
    """The commands that histories record. A change to them goes behind a gate."""

    async def execute(self, job: Job) -> Wire:
        if job.local:
            return await workflow.execute_local_activity(
                job.name.value,
                job.wire,
                start_to_close_timeout=job.timeout,
                retry_policy=job.retries,
                local_retry_threshold=job.local_retry_threshold,
            )
        return await workflow.execute_activity(
            job.name.value,
            job.wire,
            task_queue=job.task_queue,
            start_to_close_timeout=job.timeout,
            schedule_to_start_timeout=job.queue_timeout,
            heartbeat_timeout=job.heartbeat_timeout,
            retry_policy=job.retries,
        )

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        with suppress(WorkflowAlreadyStartedError):  # A reconciler was quicker.
            await workflow.start_child_workflow(
                turn.route.workflow or TURN_WORKFLOW,
                turn.to_wire(),
                id=workflow_id,
                task_queue=turn.route.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                # A companion outlives this run, and any child may outlive this history.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            )

    def on_wake(self, handler: Callable[[], None]) -> None:
        workflow.set_signal_handler(WAKE_SIGNAL, handler)

    async def wait_until(self, condition: Callable[[], bool], timeout: timedelta) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(condition, timeout=timeout)

    def patched(self, gate: str) -> bool:
        return workflow.patched(gate)

    def is_history_long(self) -> bool:
        return workflow.info().is_continue_as_new_suggested()

    def continue_as_new(self, turn: TurnInput, moves_to: Route | None = None) -> NoReturn:
        if moves_to is None:
            workflow.continue_as_new(turn.to_wire())
        workflow.continue_as_new(
            turn.to_wire(),
            workflow=cast(Any, moves_to.workflow or TURN_WORKFLOW),  # A name works too.
            task_queue=moves_to.task_queue,
        )


_TEMPORAL = TemporalScheduler()

current_scheduler: ContextVar[Scheduler] = ContextVar("current_scheduler", default=_TEMPORAL)
"""Not an argument, since an application's own workflow stands between the runner and `run_turn`."""
