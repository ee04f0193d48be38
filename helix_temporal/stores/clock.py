"""The store's clock, by which all processes keep time, so that none compares two machines'."""

from datetime import UTC, datetime, timedelta

from helix_temporal.stores.backend import Backend
from helix_temporal.stores.reader import map_backend_errors

TOLERANCE = timedelta(seconds=0.25)
"""A smaller difference is left alone, so that the time doesn't jitter."""


class StoreClock:
    """This machine's clock, corrected by its last known distance from the store's."""

    def __init__(self) -> None:
        self._offset = timedelta()

    def now(self) -> datetime:
        """The store's time, without asking it."""
        return datetime.now(UTC) + self._offset

    async def synchronise(self, backend: Backend) -> datetime:
        """Ask for the store's time. A backend with no `now` method is taken to be on ours."""
        if not (ask := getattr(type(backend), "now", None)):
            return self.now()
        before = self.now()
        theirs = datetime.fromtimestamp(await map_backend_errors(ask(backend)), UTC)
        # A slow answer proves no difference: only one from outside the round trip does.
        error = theirs - min(max(theirs, before), self.now())
        if abs(error) > TOLERANCE:
            self._offset += error
        return theirs
