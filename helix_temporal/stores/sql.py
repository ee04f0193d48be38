"""What the two SQL backends share."""

import time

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
            "status =": query.status,
            "updated_at <": query.updated_before,
        }.items()
        if value is not None
    }
    where = " AND ".join(f"{test} {marker}{number}" for number, test in enumerate(given, 1))
    return where or "TRUE", list(given.values())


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
