"""Runs an agent from an application's own workflow."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic

from pydantic import TypeAdapter
from temporalio import workflow
from temporalio.exceptions import ApplicationError
from typing_extensions import TypeVar

from helix_temporal.core.activity_payloads import Activity, AgentInput, AgentResult
from helix_temporal.core.errors import ErrorCode, Failure
from helix_temporal.core.messages import Output
from helix_temporal.core.session.records import RunStatus
from helix_temporal.json_values import from_data

OutputT = TypeVar("OutputT", default=Any)

ATTEMPT_TIMEOUT = timedelta(seconds=30)


@dataclass(frozen=True)
class AgentOutcome(Generic[OutputT]):
    """How a turn ended. `output` is `None` unless it completed."""

    session_id: str
    status: RunStatus
    output: OutputT
    error: Failure | None


async def run_agent(
    agent: str,
    message: str,
    *,
    output: type[OutputT] | None = None,
    session_id: str | None = None,
    task_queue: str | None = None,
) -> AgentOutcome[OutputT]:
    """Send a message, and wait for its turn to end, through any waits for people.

    `task_queue` is one that serves Helix, if this workflow's doesn't.
    """
    key = workflow.uuid4().hex
    request = AgentInput(
        agent=agent, message=message, session_id=session_id or f"s_{key[:20]}", idempotency_key=key
    )
    wire = await workflow.execute_activity(
        Activity.RUN_AGENT.value,
        request.to_wire(),
        task_queue=task_queue,
        start_to_close_timeout=ATTEMPT_TIMEOUT,
    )
    result = AgentResult.from_wire(wire)
    return AgentOutcome(
        result.session_id, result.status, _typed(result.output, output), result.error
    )


def _typed(output: Output | None, kind: type[Any] | None) -> Any:
    if output is None:
        return None
    if output.ref:
        raise ApplicationError(
            f"The output has {output.ref.size:,} bytes, too many for a workflow. Read it from the "
            "session in an activity.",
            type=ErrorCode.VALIDATION_LIMIT_EXCEEDED.value,
        )
    try:
        return from_data(TypeAdapter(kind), output.value, by_name=True) if kind else output.value
    except ValueError as error:
        code = ErrorCode.FRAMEWORK_INVALID_OUTPUT
        raise ApplicationError(f"The output doesn't fit: {error}", type=code.value) from None
