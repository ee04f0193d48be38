"""What is stored about a session: its small record, its logs' entries and its side records."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from pydantic import AwareDatetime, ConfigDict, StrictBool

from helix_temporal.core import spans
from helix_temporal.core.data import Frozen
from helix_temporal.core.errors import Failure
from helix_temporal.core.messages import Message, Output, ToolCallPart, ToolResultPart, Usage
from helix_temporal.core.spans import Spans

FORMAT = 1
"""The version of everything in this module. Data in a newer one is refused."""


class SessionStatus(StrEnum):
    """Where a session stands."""

    ACTIVE = "active"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    COMPLETED = "completed"
    FAILED = "failed"


class RunStatus(StrEnum):
    """Where a run stands. `rolled_back` is derived from the head, and never stored."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    SUSPENDED_CLIENT_TOOL = "suspended_client_tool"
    SUSPENDED_STEP_PARTIAL = "suspended_step_partial"
    SUSPENDED_AWAITING_CHILDREN = "suspended_awaiting_children"
    ROLLED_BACK = "rolled_back"

    @property
    def is_suspended(self) -> bool:
        """Whether another run is to take the turn up."""
        return self.startswith("suspended")


class Log(StrEnum):
    """A session's append-only logs."""

    ROWS = "rows"
    EVENTS = "events"
    STATES = "states"
    CHECKPOINTS = "checkpoints"


class Side(StrEnum):
    """The kinds of keyed side record, which hold what would make the session record grow."""

    RUN = "run"
    REQUEST = "request"
    STEP = "step"
    CALL = "call"
    MOMENT = "moment"
    """The head as it was just before a user's message, by that row's position."""
    MARKER = "marker"
    """By the position of the call's result, since a rewind may give a call another."""
    LATE = "late"
    QUEUED = "queued"
    BLOB = "blob"


class Row(Frozen):
    """A message in the log. It knows its position, so a shifted log can't pass for a whole one."""

    position: int
    message: Message


class StateEntry(Frozen):
    """A whole state, or a patch on the entry before it."""

    value: dict[str, Any] | None = None
    patch: list[dict[str, Any]] | None = None


class StateRef(Frozen):
    """A state: the whole value at `start` in the log, and the patches up to `stop`."""

    start: int
    stop: int
    headroom: int
    """How many more bytes of patches are cheaper than storing the whole value again."""


WaitKind: TypeAlias = Literal["client", "approval"]


class Wait(Frozen):
    """What a call needs from outside before it has a result, or may run."""

    kind: WaitKind
    timeout: float | None = None
    result_schema: str | None = None
    """The blob with the JSON schema that a client's result must fit."""
    opening: int = 0
    """Differs each time a call is opened, so that an earlier timer can't expire it."""
    deadline: datetime | None = None


class Answer(Frozen):
    """That a wait is over. Until the step closes, a real answer may replace a timeout."""

    submitted_at: datetime
    timed_out: bool = False
    replaced_timeout_at: datetime | None = None


class Placement(Frozen):
    """Where and how a call runs."""

    local: bool = False
    task_queue: str | None = None
    serial: bool = False
    """It takes the state or the workspace, so it waits for the serial calls before it."""
    idempotent: bool = False


class Call(Frozen):
    """One call of the open step."""

    part: ToolCallPart
    placement: Placement = Placement()
    wait: Wait | None = None
    answer: Answer | None = None
    announced: bool = False
    """Its `tool_start` is written."""
    nonce: str | None = None
    """Names the attempt that may run the body. While it is unset, no body has run."""
    attempts: int = 0
    emitted: int = 0
    """How many custom events that attempt has written."""
    result: ToolResultPart | None = None
    """Staged until the step closes."""

    @property
    def id(self) -> str:
        """The call id."""
        return self.part.call_id

    @property
    def is_waiting(self) -> bool:
        """Whether it needs an answer from outside."""
        return bool(self.wait and not self.answer and not self.result)

    @property
    def timed_out(self) -> bool:
        """Whether its answer is a timeout."""
        return bool(self.answer and self.answer.timed_out)

    @property
    def is_runnable(self) -> bool:
        """Whether a worker is to give it its result."""
        return not (self.result or self.is_waiting or self.timed_out)


class OpenStep(Frozen):
    """A reply whose calls don't all have their rows yet."""

    calls: tuple[Call, ...]
    winner: str | None = None
    """The call that completes the run, once its siblings have their results."""
    output: Output | None = None
    """What it completes the run with, if it is `__finish__`."""


class Progress(Frozen):
    """How far a turn has come since the user's message."""

    steps: int = 0
    """Replies, which `max_steps` bounds."""
    repairs: int = 0
    """Outputs that were not valid."""
    forced: int | None = None
    """Once the model may do nothing but finish, how often it has failed to."""
    is_complete: bool = False


class Head(Frozen):
    """What is live. All that a rewind takes back is here, so a checkpoint is a copy of it."""

    rows: Spans = ()
    runs: Spans = ()
    checkpoints: Spans = ()
    state: StateRef | None = None
    workspace: str | None = None
    """The blob at the root of the files' manifest."""
    step: OpenStep | None = None
    turn: Progress = Progress()

    @property
    def message_count(self) -> int:
        """The live count."""
        return spans.count(self.rows)

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls of the open step."""
        return self.step.calls if self.step else ()

    @property
    def waiting(self) -> tuple[Call, ...]:
        """The calls that need an answer from outside."""
        return tuple(call for call in self.calls if call.is_waiting)

    @property
    def runnable(self) -> tuple[Call, ...]:
        """The calls that a worker may run now. A finish tool comes after all its siblings."""
        step = self.step
        if step is None:
            return ()
        siblings = tuple(c for c in step.calls if c.is_runnable and c.id != step.winner)
        if siblings or self.waiting or step.output:
            return siblings
        return tuple(call for call in step.calls if call.is_runnable)

    @property
    def deadlines(self) -> dict[int, datetime]:
        """When those calls time out, by opening."""
        waits = (call.wait for call in self.waiting)
        return {wait.opening: wait.deadline for wait in waits if wait and wait.deadline}

    def call(self, call_id: str) -> Call | None:
        """The call of the open step with this id."""
        return next((call for call in self.calls if call.id == call_id), None)

    @property
    def digests(self) -> list[str]:
        """The blobs that it refers to, besides those of its rows and its workspace."""
        refs = [call.result.ref for call in self.calls if call.result]
        refs.append(self.step.output.ref if self.step and self.step.output else None)
        schemas = [call.wait.result_schema for call in self.calls if call.wait]
        return [*(ref.digest for ref in refs if ref), *filter(None, schemas)]


CheckpointKind: TypeAlias = Literal[
    "created", "step", "suspension", "stop", "undo", "turn_end", "forced_end", "manual"
]


class Checkpoint(Frozen):
    """A session at one moment."""

    id: str
    session_id: str
    kind: CheckpointKind
    run_id: str | None = None
    created_at: datetime
    head: Head
    next_row: int
    """The position of the row that was written next."""

    @property
    def message_count(self) -> int:
        """How many messages were live."""
        return self.head.message_count


class Route(Frozen):
    """Where a run's workflow goes, and how it schedules its activities there."""

    version: str
    task_queue: str
    origin: str = ""
    """The file that defines the agent, which tells edited code from another program."""
    workflow: str | None = None
    """The type of the application's own workflow, if it has its own loop."""
    local: bool = False
    heartbeat_timeout: float = 6.0
    queue_timeout: float = 30.0


class Fence(Frozen):
    """Names a run. A write that carries it lands only while that run is the live one."""

    session_id: str
    run_id: str
    epoch: int = 0
    """Rises when the run moves to another workflow."""


class RunRecord(Frozen):
    """One execution: from a start until the turn ends, stops or has to wait."""

    id: str
    number: int
    status: RunStatus = RunStatus.RUNNING
    epoch: int = 0
    workflow_id: str
    route: Route
    started_at: datetime
    ended_at: datetime | None = None
    first_event: int
    end_event: int | None = None
    """The position after its last event."""
    steps: int = 0
    """Replies committed."""
    attempts: int = 0
    """Model requests begun for the step under way."""
    usage: Usage = Usage()
    output: Output | None = None
    error: Failure | None = None
    pending: tuple[Call, ...] = ()
    """What it was suspended for."""
    taken_back: bool = False
    """It never ran: Temporal refused the start, or its message was withdrawn."""


class RequestRecord(Frozen):
    """What an idempotency key was used for."""

    run_id: str | None = None
    digest: str = ""
    outcome: str = ""


class Queued(Frozen):
    """A message that waits for a busy session. Its text is in a side record."""

    number: int
    """Reserved for the run that it may start."""
    mode: Literal["queue", "steer"]
    at: datetime


class StepRecord(Frozen):
    """The outcome of a model step, for an activity whose acknowledgement was lost."""

    row: int | None = None
    base_message_count: int
    winner: str | None = None
    usage: Usage


class CallRecord(Frozen):
    """Marks a call id as used."""

    row: int
    """The position of the reply that made the call."""
    wait: Wait | None = None


class Marker(Frozen):
    """That a call which waited has its result, kept for a while for answers that still come."""

    model_config = ConfigDict(extra="forbid")

    at: AwareDatetime
    timed_out: StrictBool
    """The answer that a run consumed was the timeout."""


class LateRecord(Frozen):
    """An answer that came after a run had consumed its call's timeout."""

    at: datetime
    kind: WaitKind
    result: ToolResultPart
    timeout_row: int | None = None
    notices: tuple[int, ...] = ()
    """The rows that have told the model. It is delivered while one of them is live."""


class SessionRecord(Frozen):
    """All that the rules need to know about a session. It stays small at any age."""

    format: int = FORMAT
    id: str
    incarnation: str
    """Differs each time an id is deleted and used again."""
    app: str
    agent: str
    created_at: datetime
    updated_at: datetime
    is_branch: bool = False
    revision: int = 0
    """Moves with every commit."""
    version: int = 0
    """Rises on each start, stop, suspension, end and rewind."""
    status: SessionStatus = SessionStatus.COMPLETED
    head: Head = Head()
    lengths: dict[Log, int] = dict.fromkeys(Log, 0)
    run_count: int = 0
    run: RunRecord | None = None
    """The latest run."""
    error: Failure | None = None
    """Why it is `failed`."""
    queue: tuple[Queued, ...] = ()
    attempt_count: int = 0
    streaming: int | None = None
    """The model attempt whose deltas are live."""
    opening_count: int = 0
    late_answers: Literal["none", "delivered", "unchecked"] = "none"
    """Spares most steps the reading of the late answers."""
    oldest_marker: datetime | None = None
    usage: Usage = Usage()
    due_at: datetime | None = None
    """When a reconciler should see that what the session is owed has happened."""

    @property
    def is_executing(self) -> bool:
        """Whether a run is live."""
        return self.status is SessionStatus.ACTIVE

    @property
    def fence(self) -> Fence:
        """The fence of the latest run."""
        assert self.run
        return Fence(session_id=self.id, run_id=self.run.id, epoch=self.run.epoch)

    @property
    def steers(self) -> list[Queued]:
        """The queued messages that go in at the next step boundary."""
        return [queued for queued in self.queue if queued.mode == "steer"]

    def is_live(self, fence: Fence) -> bool:
        """Whether a write with this fence may land."""
        return self.is_executing and self.fence == fence
