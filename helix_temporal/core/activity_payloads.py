"""What passes through the engine: ids and one step's delta, never the transcript.

Payloads travel as plain dicts. They then suit any data converter, and one that can't be read fails
with our error code instead of being retried for ever.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, Self, TypeAlias

from pydantic import Field, ValidationError

from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.core.messages import Message, Output
from helix_temporal.core.serialization import Frozen, encode
from helix_temporal.core.session.head import Placement
from helix_temporal.core.session.records import Fence, Launch, Route, RunStatus

PROTOCOL = 1
TURN_WORKFLOW = "helix_turn"
WAKE_SIGNAL = "helix_nudge"
"""Tells a workflow that waits for children to check the store again."""
DEADLINE_WORKFLOW = "helix_deadline"

LOCAL_RETRY_THRESHOLD = 1.0
"""Seconds. A local activity whose retry is further off frees its worker, and uses a timer."""

Wire: TypeAlias = Any
"""A payload as the engine delivers it, before validation."""


class Activity(StrEnum):
    """The names under which the activities are registered."""

    RUN_LLM_STEP = "run_llm_step"
    RUN_TOOL_CALL = "run_tool_call"
    RUN_LOCAL_TOOL_CALLS = "run_local_tool_calls"
    CHECK_TOOL_QUEUE = "check_tool_queue"
    WATCH_TOOL_QUEUE = "watch_tool_queue"
    FAIL_RUN = "fail_run"
    START_AGENT = "start_agent"
    RUN_AGENT = "run_agent"
    EXPIRE_CALL = "expire_call"


def pack(value: Frozen) -> dict[str, Any]:
    """`value` as a dict. Data converters refuse or mangle lone surrogates, so those go escaped."""
    data = encode(value)
    try:
        fields: dict[str, Any] = json.loads(data.decode("utf-8"))
    except UnicodeDecodeError:
        return {"escaped": b64encode(data).decode()}
    return fields


def unpack(wire: Wire) -> Wire:
    """What `pack` was given, as plain data."""
    return json.loads(b64decode(wire["escaped"])) if "escaped" in wire else wire


class Payload(Frozen):
    """A versioned input or result."""

    def to_wire(self) -> dict[str, Any]:
        """The payload as a dict, with the protocol's number."""
        return {"protocol": PROTOCOL, **pack(self)}

    @classmethod
    def from_wire(cls, wire: Wire) -> Self:
        """Read a payload, or refuse it with `framework_payload_version`."""
        protocol = wire.get("protocol") if isinstance(wire, dict) else None
        problem = f"has protocol {protocol!r}, and this worker speaks {PROTOCOL}"
        if protocol == PROTOCOL:
            try:
                return cls.model_validate(unpack(wire))
            except ValidationError as error:
                problem = f"has a bad field {error.errors()[0]['loc']}"
            except (ValueError, TypeError):
                problem = "is badly escaped"
        raise HelixError(
            f"A {cls.__name__} payload {problem}. Run the same Helix release on every worker of "
            "a task queue.",
            ErrorCode.FRAMEWORK_PAYLOAD_VERSION,
        )


class TurnInput(Payload):
    """Starts the turn workflow, and carries it across continue-as-new."""

    fence: Fence
    route: Route
    step: int
    fairness_key: str | None = None
    """For the engine that starts the workflow. All that the workflow starts inherits it."""
    begun: int | None = Field(default=None, exclude_if=lambda number: number is None)
    """As in the last step's result."""


class TurnResult(Payload):
    """How the turn workflow ended. The output itself is in the store."""

    status: RunStatus | None = None
    """Missing if the run went on in another workflow."""


class Patches(Frozen):
    """Which patches a workflow has. One that a payload leaves out is off."""

    late_answers: bool = False
    """Late answers are delivered at step boundaries."""
    siblings_first: bool = False
    """The calls beside `__finish__` run before it takes effect, and are not superseded."""


class StepInput(Payload):
    """Asks for the reply of a run's step, counted from 0."""

    fence: Fence
    step: int
    gates: Patches = Patches()
    task_queue: str | None = None
    """The workflow's task queue. Older histories leave it out, and can't migrate."""
    moved_for: str | None = None
    """As on the workflow's route."""
    skipped: tuple[str, ...] = Field(default=(), exclude_if=lambda call_ids: not call_ids)
    """The calls of the open step that the loop was offered, and left out of its plan."""
    begun: int | None = Field(default=None, exclude_if=lambda number: number is None)
    """As in the last step's result."""

    def has_moved(self, route: Route) -> bool:
        """Whether a run that is on `route` has left the workflow's own route."""
        is_elsewhere = self.task_queue not in (None, route.task_queue)
        return is_elsewhere or self.moved_for != route.moved_for


class PendingToolCall(Frozen):
    """A call for a worker to run. Its arguments are in the store."""

    call_id: str
    name: str
    placement: Placement = Placement()


def lanes_of(calls: Sequence[PendingToolCall]) -> list[list[PendingToolCall]]:
    """Split calls into lanes that run in parallel: one for all serial calls, one for each other."""
    serial = [call for call in calls if call.placement.serial]
    return [[call] for call in calls if not call.placement.serial] + ([serial] if serial else [])


class StepResult(Payload):
    """A step's delta. The next row's index is `base_message_count + len(new_messages)`."""

    new_messages: tuple[Message, ...]
    base_message_count: int
    calls: tuple[PendingToolCall, ...]
    """What is left for workers to run: no call that has its result, or waits for someone."""
    ran_tools: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """The tools that this activity went on to call, for whoever reads the history."""
    begun: int | None = Field(default=None, exclude_if=lambda number: number is None)
    """The number of the next step's request, if this activity has begun that early."""
    finish_call_id: str | None = None
    """The valid `__finish__` call, or the finish tool's call, that is to complete the run."""
    launches: tuple[Launch, ...] = ()
    """The runs that the step has claimed for children."""
    awaited: tuple[PendingToolCall, ...] = ()
    """The calls that wait for children."""
    moves_to: Route | None = None
    """Set if no step was made, because the run is to continue as new on this route."""
    throttled_for: float | None = None
    """Set if no step was made, because of a rate limit. Ask again at a wake signal, or so soon."""
    next_step: int
    status: RunStatus


class CallsInput(Payload):
    """Names calls of the open step."""

    fence: Fence
    calls: tuple[PendingToolCall, ...]


class CallsResult(Payload):
    """Where the run stands after some calls."""

    status: RunStatus

    @classmethod
    def of(cls, statuses: Iterable[RunStatus]) -> Self:
        """Combine the statuses that several calls saw. Any that isn't `running` wins."""
        ended = (status for status in statuses if status is not RunStatus.RUNNING)
        return cls(status=next(ended, RunStatus.RUNNING))


class QueueResult(Payload):
    """Whether a call should go on waiting for its task queue."""

    keep_waiting: bool
    status: RunStatus


class ExpireInput(Payload):
    """Names one opening of a call, whose deadline has come."""

    session_id: str
    incarnation: str
    opening: int
    deadline: float | None = None
    """In seconds since 1970. After a restore from a backup, the opening may be another wait's."""


class DueInput(Payload):
    """Names an app record whose time has come. It takes the place of an `ExpireInput` in a timer.

    The first release can't read it and does nothing, so the record is left to a worker's sweep.
    """

    kind: str
    digest: str
    at: float
    """In seconds since 1970."""


class ModelData(Frozen):
    """The JSON of a model or of a dict."""

    data: dict[str, Any]
    is_raw: bool
    """It was a dict, so its type's validators have yet to run."""


class AgentInput(Payload):
    """Asks for a whole turn, as a step of another workflow."""

    agent: str
    message: str
    session_id: str
    idempotency_key: str
    state: ModelData | None = None
    caller: ModelData | None = None
    secrets: dict[str, str] | None = Field(default=None, repr=False)
    """Only for a local activity, whose input no history records."""
    owner: str | None = None
    tags: dict[str, str] | None = None
    is_started: bool = False


class AgentResult(Payload):
    """How that turn ended."""

    session_id: str
    status: RunStatus
    output: Output | None = None
    error: Failure | None = None


class FailInput(Frozen):
    """Asks for a run to be failed. It has no protocol number, so any worker can read it."""

    fence: Fence
    failure: Failure
