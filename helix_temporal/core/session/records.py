"""What is stored about a session: its record, its runs, and its logs' entries."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from helix_temporal.core.errors import Failure
from helix_temporal.core.messages import Message, Output, Usage
from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.coding import Capture, ProgramProcess
from helix_temporal.core.session.head import (
    Head,
    HeadRef,
    Identity,
    Pending,
    Queued,
    SessionStatus,
    StateRef,
    Trace,
    WakeUp,
)
from helix_temporal.core.session.usage_limits import Limits, Spent

FORMAT = 2
"""The newest format that this release reads and writes. Data in a newer one is refused."""

FIRST_FORMAT = 1
"""A record has the oldest format that can hold it, so that older releases read what they can."""

PRIORITIES = range(1, 6)
"""As Temporal numbers them by default. The lowest number goes first."""
DEFAULT_PRIORITY = 3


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


class RecordKind(StrEnum):
    """The kinds of side record. They are keyed, and keep the session record itself small."""

    RUN = "run"
    REQUEST = "request"
    STEP = "step"
    CALL = "call"
    KEY = "key"
    MOMENT = "moment"
    """The head as it was just before a user's message, by that row's position."""
    MARKER = "marker"
    """Keyed by the position of the call's result, since after a rewind it may get another."""
    LATE = "late"
    RECEIPT = "receipt"
    QUEUED = "queued"
    SECRETS = "secrets"
    VERDICT = "verdict"
    """Keyed by the position of its row, so it outlasts a rewind."""
    CHILD = "child"
    """One for every child that the session has had, so that a delete finds them all."""
    BLOB = "blob"
    OBJECT = "object"
    """Says where a blob is that is kept in a bucket. Keyed by its digest."""
    DEAD_LETTER = "dead_letter"
    """Keyed by the position of its event."""
    MEMORY = "memory"
    """At the top of a tree, one for every memory that the tree has changed."""
    TAGS = "tags"
    """Apart from the session record, from which the first release drops what it doesn't know."""
    REPLAY = "replay"
    """The saved reports of its replays, and a list of them."""
    APPLIED = "applied"
    """One for every folder that the files were applied to. A rewind doesn't change a folder."""
    PROMPT = "prompt"
    """A step's setup, instructions or tools. Keyed by a hash of its text."""


class StepNote(Frozen):
    """What a reply's row says about its request."""

    setup: str
    """The name of the prompt that has its `StepSetup`."""
    seconds: float | None = None
    state: tuple[int, int] | None = None
    """The stretch of the log that gives the state."""
    files: str | None = None

    @property
    def head(self) -> Head:
        """A head with only the state and the files that the step had."""
        state = self.state and StateRef(start=self.state[0], stop=self.state[1], headroom=0)
        return Head(state=state, workspace=self.files)


class Row(Frozen):
    """A message in the log. It repeats its position, so that a missing row is noticed."""

    position: int
    message: Message
    step: StepNote | None = None


class StateEntry(Frozen):
    """A whole state, or a patch on the entry before it."""

    value: dict[str, Any] | None = None
    patch: list[dict[str, Any]] | None = None


class Parent(Frozen):
    """A child's link to its parent."""

    session_id: str
    call_id: str
    row: int
    """The position of the parent's reply that made that call."""
    name: str | None = None
    depth: int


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
    error: Failure | None = None
    """If a rewind left a failed session here, why it had failed."""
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
    """The file that defines the agent. It tells an edit of a program from another program."""
    workflow: str | None = None
    """The type of the application's own workflow, if it has its own loop."""
    local: bool = False
    heartbeat_timeout: float = 6.0
    """The engine's own timeout for a silent activity."""
    queue_timeout: float = 30.0
    hooks: tuple[str, ...] = ()
    """The hooks that follow events: the agent's, and those of any that shares its sessions."""
    moved_for: str | None = None
    """The agent for whose loop, or whose `local`, a handoff last moved the run."""
    priority: int | None = None
    """The agent's, or else that of its parent's run."""
    program: str | None = None
    """The program that does the work, if the agent is a coding agent."""


class Fence(Frozen):
    """Names a run. A write that carries it lands only while that run is the live one."""

    session_id: str
    run_id: str
    epoch: int = 0
    """Starts as the claim's stamp, and rises when the run moves to another workflow."""


class Backoff(Frozen):
    """Why a run waits to ask its model again, and until when."""

    error: Failure
    """How the latest request failed."""
    failures: int
    """How many requests for this reply have failed."""
    since: datetime
    """When the first of them did."""
    retry_at: datetime
    gives_up_at: datetime | None = None
    """A failure from then on fails the run. `None` if only a number of attempts bounds it."""


class Throttle(Frozen):
    """Which rate limit a run waits for, and since when."""

    limit: str
    since: datetime
    tried: tuple[Failure, ...] | None = None
    """Set if an attempt was paused between two requests: how the models that it asked failed."""


class RunRecord(Frozen):
    """One execution: from a start until the turn ends, stops or has to wait."""

    id: str
    number: int
    status: RunStatus = RunStatus.RUNNING
    epoch: int = 0
    workflow_id: str
    route: Route
    agent: str | None = None
    """The head's `agent`, as this run has left it."""
    trace: Trace | None = None
    started_at: datetime
    ended_at: datetime | None = None
    first_event: int
    end_event: int | None = None
    """The position after its last event."""
    steps: int = 0
    """Replies committed."""
    attempts: int = 0
    """Model requests begun for the step under way."""
    crashes: int = 0
    """How many of them in a row were lost with their worker."""
    backoff: Backoff | None = None
    """Set from the first of them that fails, until the step has its reply."""
    throttle: Throttle | None = None
    """Set while its next model request waits for a rate limit."""
    process: ProgramProcess | None = None
    """Set once a coding agent's program may be at work on the step under way."""
    asked_again: int = 0
    """How many replies in a row were empty or malformed."""
    reviews: int = 0
    """Counted calls of its state model and `stop_when` that have not returned."""
    usage: Usage = Usage()
    output: Output | None = None
    error: Failure | None = None
    awaits: bool = False
    """Its workflow may be waiting for a wake signal from its children."""
    pending: tuple[Pending, ...] = ()
    """What it was suspended for."""
    taken_back: bool = False
    """It never ran: the engine refused the start, or its message was withdrawn."""


class Launch(Frozen):
    """A child's run. The parent's workflow starts it, as a child workflow."""

    workflow_id: str
    fence: Fence
    route: Route


class Redelivery(Frozen):
    """What is left of delivering an event, after hooks that have a `retry` failed."""

    position: int
    hooks: tuple[int, ...]
    """Those to call again, by their place in the agent's list."""
    failures: int
    wait: float
    """Seconds until the next attempt."""
    is_lost: bool
    """Another hook has failed for good, so the event ends as a dead letter."""


class Backlog(Frozen):
    """The events that the agent's hooks have yet to get, and who holds the lease on them."""

    position: int
    holder: str | None = None
    until: datetime | None = None
    """When the lease runs out. With no holder, when the wait for a redelivery ends."""
    redelivery: Redelivery | None = None
    crashes: int = 0
    """How many leases have run out with the next event undelivered."""
    resent: tuple[int, ...] = ()
    """The positions of dead letters that go to the hooks again, before the other events."""

    def next_positions(self, event_count: int) -> range:
        """The consecutive events that are next."""
        if self.resent:
            return range(self.resent[0], self.resent[0] + 1)
        return range(self.position, event_count)


class Deferral(Frozen):
    """Puts off the reconciler's next check of a run that only waits. Any other commit ends it."""

    until: datetime
    workers: tuple[str, ...] = ()
    """It also ends when one of these dies or leaves."""


class SessionRecord(Frozen):
    """All that the rules need to know about a session. What is stored of it stays small."""

    format: int = FIRST_FORMAT
    """Rises when the session first uses something that an older release would misread."""
    id: str
    incarnation: str
    """Differs each time an id is deleted and used again."""
    app: str
    agent: str
    """The agent that it began with, by which clients address it. `active_agent` does the work."""
    created_at: datetime
    updated_at: datetime
    owner: str | None = None
    """Whose it is, for a server with several users. Children and branches inherit it."""
    title: str = ""
    """How its first message begins."""
    parent: Parent | None = None
    is_branch: bool = False
    branched_from: str | None = None
    revision: int = 0
    """Moves with every commit."""
    version: int = 0
    """Rises on each start, stop, suspension, end and rewind."""
    status: SessionStatus = SessionStatus.COMPLETED
    head: Head = Head()
    head_ref: HeadRef | None = None
    """Where the head, the queue and the run's pending calls are stored, while they are wide."""
    head_log_length: int | None = None
    lengths: dict[Log, int] = dict.fromkeys(Log, 0)
    run_count: int = 0
    run: RunRecord | None = None
    """The latest run."""
    error: Failure | None = None
    """Why it is `failed`."""
    queue: tuple[Queued, ...] = ()
    identity: Identity | None = None
    """Who asked for the latest turn."""
    spent_secrets: tuple[str, ...] | None = None
    """Those of turns that have ended, kept while hooks have yet to get those turns' events."""
    attempt_count: int = 0
    streaming: int | None = None
    """The model attempt whose deltas are live."""
    opening_count: int = 0
    registered_opening: int | None = None
    """The waits for events up to this opening are in their mailboxes."""
    late_answers: Literal["none", "delivered", "unchecked"] = "none"
    """Only `unchecked` makes a step read the late answers."""
    oldest_marker: datetime | None = None
    has_verdicts: bool | None = None
    """A check has denied or replaced something, here or in a descendant."""
    has_summaries: bool = False
    """Lets a step skip the search for summaries in the history."""
    prompts: tuple[str, ...] | None = None
    """The names of the latest step's prompts, which the next need not store again."""
    usage: Usage = Usage()
    seconds: float = 0.0
    """How long its ended runs took."""
    spent_before_turn: Spent = Spent()
    limits: Limits | None = None
    """Limits that replace those of its agent."""
    inherited_hooks: tuple[str, ...] = ()
    """A branch's hooks, until it has a run of its own."""
    first_route: Route | None = None
    """Where a timed message's run waits, if the session has had none and no version serves it."""
    backlog: Backlog | None = None
    due_at: datetime | None = None
    """When a reconciler should next check for a lost workflow, timer or hook delivery."""
    deferral: Deferral | None = None
    capture: Capture | None = None
    """Set from the stop of a coding agent's run until that has its checkpoint."""

    @property
    def active_agent(self) -> str:
        """The agent whose model, tools and hooks are in use."""
        return self.head.agent or self.agent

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
    def backoff(self) -> Backoff | None:
        """The live run's backoff, while no request is under way."""
        is_between_requests = self.is_executing and self.streaming is None and not self.throttle
        return self.run.backoff if self.run and is_between_requests else None

    @property
    def throttle(self) -> Throttle | None:
        """The live run's wait for a rate limit."""
        return self.run.throttle if self.run and self.is_executing else None

    @property
    def unregistered_waits(self) -> list[int]:
        """The openings of its waits for events that may not be in their mailboxes yet."""
        return [n for n in self.head.event_waits if n > (self.registered_opening or 0)]

    @property
    def steers(self) -> list[Queued]:
        """The queued messages that go in at the next step boundary."""
        return [queued for queued in self.queue if queued.mode == "steer"]

    @property
    def ready(self) -> list[Queued]:
        """The queued messages that wait only for their turn."""
        return [queued for queued in self.queue if not queued.opening]

    @property
    def next_in_line(self) -> Queued | WakeUp | None:
        """The first queued message that is ready, or a wake-up that fell due before it."""
        due = [each for each in self.head.wake_ups or () if not each.opening]
        firsts: list[Queued | WakeUp] = [*self.ready[:1], *due[:1]]
        return min(firsts, key=lambda each: each.at, default=None)

    @property
    def timed_messages(self) -> list[Queued | WakeUp]:
        """The messages and wake-ups whose time has yet to come, earliest first."""
        every: list[Queued | WakeUp] = [*self.queue, *(self.head.wake_ups or ())]
        return sorted((each for each in every if each.opening), key=lambda each: each.at)

    @property
    def message_times(self) -> dict[int, datetime]:
        """The times of those, by opening."""
        return {each.opening: each.at for each in self.timed_messages if each.opening}

    @property
    def deadlines(self) -> dict[int, datetime]:
        """The time of each of its timers, by opening: those of calls, and of timed messages."""
        return self.head.deadlines | self.message_times if self.opening_count else {}

    @property
    def hooks(self) -> tuple[str, ...]:
        """The names of its agent's hooks."""
        return self.run.route.hooks if self.run else self.inherited_hooks

    def spent(self, now: datetime) -> Spent:
        """Its total usage and running time. Clock skew never makes a run's time negative."""
        running = now - self.run.started_at if self.is_executing and self.run else timedelta()
        return Spent(usage=self.usage, seconds=self.seconds + max(running.total_seconds(), 0))

    def is_live(self, fence: Fence) -> bool:
        """Whether a write with this fence may land."""
        run = self.run if self.is_executing else None
        return bool(
            run and (self.id, run.id, run.epoch) == (fence.session_id, fence.run_id, fence.epoch)
        )
