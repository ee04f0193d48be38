"""What was down, and when. Times are `time.monotonic()`, which all processes share unskewed."""

import math
import time
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Death:
    """A worker was killed, was still stopping when its grace ran out, or froze past its lease."""

    pid: int
    at: float


@dataclass
class Outage:
    service: str
    start: float
    end: float = math.inf
    is_long: bool = False
    """A server's freeze or the provider's outage, whose time is not held against a turn."""
    backoff: float = 0
    """Nor is this much more, if the turn was there to back off."""


@dataclass
class Timeline:
    deaths: list[Death] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    dismissals: dict[int, float] = field(default_factory=dict)
    """When each worker was killed or told to stop."""

    @contextmanager
    def outage(self, service, *, is_long=False, backoff=0):
        self.outages.append(outage := Outage(service, time.monotonic(), math.inf, is_long, backoff))
        try:
            yield
        finally:
            outage.end = time.monotonic()

    def delay(self, turn, effects, now=math.inf):
        """The seconds of a turn in which no long outage and no tool of its session was going on."""
        met = (outage for outage in self.outages if outage.is_long and turn.sent_at < outage.end)
        spans = [(outage.start, outage.end + outage.backoff) for outage in met]
        for effect in effects:
            if effect.order.startswith(f"{turn.session_id}t"):
                deaths = (d.at for d in self.deaths if d.pid == effect.pid and d.at > effect.at)
                spans.append((effect.at, min([effect.at + effect.seconds, *deaths])))
        return seconds_outside(spans, turn.sent_at, turn.ended_at or now)

    def time_left_to(self, pid, since, effects):
        """The seconds for which a worker could still commit after `since`."""
        spans = [(outage.start, outage.end) for outage in self.outages if outage.service == "store"]
        spans += [(e.at, e.at + e.seconds) for e in effects if (e.tool, e.pid) == ("jam", pid)]
        end = self.dismissals.get(pid)
        return math.inf if end is None else seconds_outside(spans, since, end)


def seconds_outside(spans, start, end):
    """How much of the time from `start` to `end` lies in none of `spans`, which may overlap."""
    seconds = 0
    for first, last in [*sorted(spans), (end, end)]:
        seconds += max(0, min(first, end) - start)
        start = max(start, last)
    return seconds
