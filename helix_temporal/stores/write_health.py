"""Whether the store takes writes, as this process has found and as workers have reported."""

import os
from datetime import datetime, timedelta

from pydantic import Field

from helix_temporal.core.errors import StoreUnavailableError
from helix_temporal.core.ids import tree_of
from helix_temporal.core.serialization import Frozen
from helix_temporal.stores.reader import NO_ANSWER, map_backend_errors
from helix_temporal.stores.transactor import Transactor
from helix_temporal.stores.values import change_value, read_value

REPORTS, PROBE = "held-up-commits", "write-probe"
REPORT_LIFETIME = timedelta(seconds=30)
PROBE_BYTES = 64 * 1024
"""More than a page, so that a database can't fit it into room that it already has."""

# A report has to fit into a store that is nearly full.
REPORTED_TREES = 200
ERROR_LENGTH = 300


class _Report(Frozen):
    until: datetime
    error: str
    trees: tuple[str, ...]


class _Reports(Frozen):
    by_worker: dict[str, _Report] = Field(default_factory=dict)


class WriteHealth:
    """Keeps track of this process's failing writes, and shares that with other processes."""

    def __init__(self, transactor: Transactor) -> None:
        self._transactor = transactor
        self.lease_error: str | None = None
        """Why this process's last renewal of a lease failed, if it did."""

    @property
    def held_up(self) -> list[str]:
        """The sessions whose commits keep failing in this process."""
        return sorted(self._transactor.failing_commits.errors())

    @property
    def error(self) -> str | None:
        """What the store says to this process's writes, while it isn't taking them all."""
        errors = self._transactor.failing_commits.errors().values()
        return next(map(_cause, errors), self.lease_error and _cause(self.lease_error))

    async def report(self, worker: str) -> None:
        """Store which sessions are held up here, in place of the worker's last report."""
        now, trees = self._transactor.clock(), tuple(map(tree_of, self.held_up[:REPORTED_TREES]))
        own = _Report(until=now + REPORT_LIFETIME, error=self.error or "", trees=trees)

        def put(reports: _Reports) -> _Reports:
            every = reports.by_worker | {worker: own}
            return _Reports(by_worker={w: r for w, r in every.items() if r.trees and r.until > now})

        await change_value(self._transactor.backend, REPORTS, _Reports(), put)

    async def reported(self) -> dict[str, str]:
        """The store's error for each session tree that a worker has reported as held up."""
        reports = await read_value(self._transactor.backend, REPORTS, _Reports())
        fresh = (r for r in reports.by_worker.values() if r.until > self._transactor.clock())
        return {tree: report.error for report in fresh for tree in report.trees}

    async def probe(self) -> str | None:
        """Write a value and remove it. Gives the store's error, if that fails."""
        backend, data = self._transactor.backend, os.urandom(PROBE_BYTES)
        try:
            left_behind = await map_backend_errors(backend.get_value(PROBE))
            await map_backend_errors(backend.swap_value(PROBE, left_behind, data))
            await map_backend_errors(backend.swap_value(PROBE, data, None))
        except StoreUnavailableError as error:
            return _cause(error.message)
        return None


def _cause(message: str) -> str:
    """The database's own words in an error of the store."""
    return message.removeprefix(NO_ANSWER)[:ERROR_LENGTH]
