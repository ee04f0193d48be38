"""What the two SQL backends share."""

import time
from collections.abc import Iterable
from typing import Any

from helix_temporal.stores.backend import Query

SWEEP_INTERVAL = 60.0


def conditions(query: Query, marker: str) -> tuple[str, list[object]]:
    """A query's WHERE clause, with parameters numbered after `marker`, and their values."""
    given = {
        test: value
        for test, value in {
            "position <": query.before,
            "app =": query.app,
            "agent =": query.agent,
            "owner =": query.owner,
            "status =": query.status,
            "updated_at <": query.updated_before,
        }.items()
        if value is not None
    }
    where = " AND ".join(f"{test} {marker}{number}" for number, test in enumerate(given, 1))
    return where or "TRUE", list(given.values())


def unbroken(rows: Iterable[Any], start: int) -> list[bytes]:
    """The data of rows of position and data, up to the first gap.

    A crash or a sweep can take an attempt's first deltas, and readers number them by counting.
    """
    return [data for wanted, (position, data) in enumerate(rows, start) if position == wanted]


class Sweeps:
    """Old deltas are dropped by whoever writes new ones, now and then."""

    def __init__(self) -> None:
        self._next = 0.0

    def is_due(self) -> bool:
        """True once an interval."""
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + SWEEP_INTERVAL
        return True
