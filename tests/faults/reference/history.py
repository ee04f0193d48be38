"""What the reference model remembers: rows, calls, children and moments. None ever changes."""

from dataclasses import dataclass, field, replace

WAITS_FOR = {"ask": "client", "ask_patiently": "client", "refund": "approval"}
HOURS_TO_ANSWER = {"ask": 2, "refund": 1}
CONTINUE = "Continue."
UNFINISHED = ("active", "paused")


@dataclass(frozen=True)
class Row:
    """A message. A result's `text` is its error code, if it has one."""

    role: str
    text: str
    calls: tuple = ()
    """The ids of the calls that it makes, answers, or brings late news of."""
    before: "Moment" = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Call:
    """A call of the open step."""

    id: str
    tool: str
    result: str | None = None
    approved: bool = False
    started: bool = False
    hours_left: int | None = None
    child: str | None = None
    """The child whose end gives it its result."""

    @property
    def is_waiting(self):
        return self.tool in WAITS_FOR and not (self.result or self.approved)

    @property
    def is_runnable(self):
        return not (self.result or self.is_waiting or self.child)

    def opened(self):
        return replace(self, hours_left=HOURS_TO_ANSWER.get(self.tool))

    def cut_short(self, code):
        """A call that had started is never said to be undone."""
        if self.started:
            code = f"{'outcome_unknown' if code == 'not_executed' else code}, may have run"
        return replace(self, result=self.result or code)


@dataclass(frozen=True)
class Child:
    """A sub-agent or a companion, as a moment of its parent has it."""

    id: str
    """That of the call which started it."""
    is_companion: bool
    terminated: bool = False
    moment: "Moment" = None
    has_failed: bool = False
    queue: tuple = ()


@dataclass(frozen=True)
class Moment:
    """All that a rewind takes back. Runs and checkpoints are numbers in their session's lists."""

    rows: tuple = ()
    calls: tuple = ()
    credits: int = 0
    runs: tuple = ()
    checkpoints: tuple = ()
    ends_turn: bool = False
    children: tuple = ()
    """The companion, and the sub-agents of the open step."""

    @property
    def waiting(self):
        return [call for call in self.calls if call.is_waiting]

    @property
    def awaiting(self):
        return [call for call in self.calls if call.child and not call.result]

    def has_made(self, call_id):
        return any(row.role == "assistant" and call_id in row.calls for row in self.rows)

    def visible_after(self, earlier):
        return [row for row in self.rows[len(earlier.rows) :] if row.role != "notice"]

    def result_of(self, call_id):
        return next((r for r in self.rows if (r.role, r.calls) == ("tool", (call_id,))), None)
