"""All that a client or a reconciler asks of whatever runs the workflows."""

from dataclasses import dataclass
from typing import Protocol

from temporalio.client import Client, WorkflowExecutionDescription

from helix_temporal.core.activity_payloads import ExpireInput, TurnInput


@dataclass(frozen=True)
class Execution:
    """A workflow, as its engine sees it."""

    task_queue: str
    ended: str | None = None
    """How it ended, such as `terminated`, if it has."""
    description: WorkflowExecutionDescription | None = None
    """The rest of what Temporal knows, if that is the engine."""


class Engine(Protocol):
    """Temporal, or the test kit's runner. An id starts one workflow, however often it is used."""

    @property
    def temporal(self) -> Client:
        """The Temporal client. An engine that has none raises a `HelixError`."""

    async def start_turn(self, workflow_id: str, turn: TurnInput) -> bool:
        """Start a run's workflow. False if someone already has."""

    async def start_timer(
        self, workflow_id: str, task_queue: str, at: float, expire: ExpireInput
    ) -> None:
        """Start the workflow that expires one opening of a call at the timestamp `at`."""

    async def wake(self, workflow_id: str) -> None:
        """Have a workflow that waits for children look at the store again, if it can be reached."""

    async def terminate(self, workflow_id: str, reason: str) -> None:
        """End a workflow, if it can be reached."""

    async def describe(self, workflow_id: str) -> Execution | None:
        """The latest execution under an id, if there is one."""

    async def backlog(self, task_queue: str) -> int:
        """About how many tasks wait for a worker."""
