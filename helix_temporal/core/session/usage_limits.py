"""Limits on usage, and the totals that count against them."""

import math
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Literal

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import Usage
from helix_temporal.core.serialization import Frozen


@dataclass(frozen=True)
class Limits:
    """Usage limits. Reaching one fails the run, and children's usage counts as the parent's."""

    _: KW_ONLY
    tokens: int | None = None
    """Input and output together."""
    cost: float | None = None
    """In US dollars."""
    tool_calls: int | None = None
    time: float | timedelta | None = None
    """Seconds of running. Waiting for a person doesn't count."""
    per: Literal["turn", "session"] = "turn"

    def __post_init__(self) -> None:
        if isinstance(self.time, timedelta):
            object.__setattr__(self, "time", self.time.total_seconds())
        kinds = {"tokens": int, "cost": int | float, "tool_calls": int, "time": int | float}
        for name, kind in kinds.items():
            value = getattr(self, name)
            is_number = isinstance(value, kind) and not isinstance(value, bool)
            if value is not None and not (is_number and 0 <= value < math.inf):
                what = "a whole number" if kind is int else "a number"
                raise InvalidInputError(f"The limit {name} is {what} from 0 up, not {value!r}.")
        if isinstance(self.time, int):
            object.__setattr__(self, "time", float(self.time))
        if self.per not in ("turn", "session"):
            raise InvalidInputError(f"Limits are per 'turn' or 'session', not {self.per!r}.")

    @property
    def seconds(self) -> float:
        """The time limit as a number."""
        return self.time if isinstance(self.time, int | float) else math.inf


class Spent(Frozen):
    """What counts against limits."""

    usage: Usage = Usage()
    seconds: float = 0.0

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(usage=self.usage - other.usage, seconds=self.seconds - other.seconds)
