"""Cuts a model request or a tool short when its run is no longer live, or is out of time."""

import asyncio
import time
from helix_temporal.core.commit import Commit
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from helix_activities.host import Host
from helix_temporal.core.errors import HelixError
from helix_temporal.core.records import Fence
from helix_temporal.stores import keys
from helix_temporal.stores.watchers import woken

LOOKS_PER_HEARTBEAT_TIMEOUT = 3


class Watch:
    """Listens from before the commit that starts the work, so that no stop falls in between."""

    def __init__(self, host: Host, fence: Fence) -> None:
        self._host = host
        self._fence = fence
        self._listening = host.store.ledger.stream.watch(keys.status_topic(fence.session_id))

    def __enter__(self) -> "Watch":
        self._wake_up = self._listening.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._listening.__exit__(None, None, None)

    @asynccontextmanager
    async def until_stopped(self, seconds_left: float) -> AsyncIterator[None]:
        """Cancel the block if the run ends, and carry on after it."""
        try:
            async with asyncio.timeout(None) as limit:
                looker = asyncio.create_task(self._look(limit, time.monotonic() + seconds_left))
                try:
                    yield
                finally:
                    looker.cancel()
        except TimeoutError:
            if not limit.expired():
                raise

    async def _look(self, limit: asyncio.Timeout, time_up: float) -> None:
        # Wake-ups can get lost, and Temporal's own cancellation would come seconds too late.
        patience = self._host.timing.heartbeat_timeout / LOOKS_PER_HEARTBEAT_TIMEOUT
        while True:
            await woken(self._wake_up, min(patience, max(time_up - time.monotonic(), 0.05)))
            with suppress(HelixError):
                if time.monotonic() >= time_up:
                    left = await self._host.link.commit(self._fence.session_id, self._check_time)
                    time_up = time.monotonic() + left
                session = await self._host.store.ledger.find(self._fence.session_id)
                if not (session and session.is_live(self._fence)):
                    limit.reschedule(0)
                    return

    def _check_time(self, commit: Commit) -> float:
        """The limit may have been raised meanwhile."""
        budget = self._host.budget(commit)
        if commit.session.is_live(self._fence):
            budget.enforce_time()
        return budget.seconds_left
