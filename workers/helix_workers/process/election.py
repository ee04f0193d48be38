"""Lets one of an app's workers lead at a time, and finds out soon that the leader has died.

A lease proves a death only after seconds. So the leader also locks a file of its own, which the
kernel unlocks however it dies. A successor on the same machine that finds the file unlocked takes
over at once. One that doesn't find the file goes by the lease.
"""

import asyncio
import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode, HelixError, StoreUnavailableError
from helix_temporal.engine.process.leader import NOBODY, Leader, LeaderRecord
from helix_temporal.stores.leases import new_worker_id
from helix_workers.embedded.locks import Lock
from helix_workers.health.lease import holding_lease
from helix_workers.serving import Assignment

logger = logging.getLogger("helix.worker.standby")

STANDBY_INTERVAL = 0.25
LEADER_INTERVAL = 2.0
"""Seconds between a leader's checks that it still leads."""
LEASES_TO_WAIT = 2
"""A worker that can't stand by gives a leader elsewhere this many leases to turn out dead."""

ONE_WORKER = (
    "The process engine runs one worker for an app. For several, use Temporal (--engine temporal) "
    "or DBOS (--engine dbos)."
)


class Election:
    """One worker's part in it."""

    def __init__(self, assignment: Assignment) -> None:
        self._store, self._app = assignment.store, assignment.app
        self._version = assignment.version
        self._lease_seconds = assignment.context.timing.heartbeat_timeout
        self._record = LeaderRecord(self._store, self._app)

    async def vacancy(self) -> Leader | None:
        """The leader to replace, if it is gone or there is none."""
        leader = await self._record.read()
        if leader == NOBODY:
            return leader
        if _is_locked(leader) is False or await self._store.leases.is_dead(leader.worker):
            await self._store.leases.release(leader.worker)  # Its calls now count as abandoned.
            with suppress(OSError):
                _lock_file(leader).unlink()
            return leader
        return None

    async def known_vacancy(self) -> Leader | None:
        """As `vacancy`, but `None` while the store is away."""
        with suppress(StoreUnavailableError):
            return await self.vacancy()
        return None

    async def stand_by(self) -> Leader:
        """Wait for a `vacancy`."""
        logger.warning("%s, so this one stands by. %s", await self._taken(), ONE_WORKER)
        current = (await self._store.deployments.load(self._app)).current
        if self._version not in (None, current):
            advice = "To deploy it, stop the other worker, and then run `helix deploy cutover %s`."
            logger.warning(f"New runs don't go to this version. {advice}", self._version)
        async with self._able_to_judge_leases():
            while not (gone := await self.known_vacancy()):
                await asyncio.sleep(STANDBY_INTERVAL)
        logger.info("The other worker is gone. This one takes over.")
        return gone

    async def insist(self) -> Leader:
        """Wait for a `vacancy` only while the leader may be dead already, and then refuse."""
        leader = await self._record.read()
        deadline = time.monotonic() + LEASES_TO_WAIT * leader.lease_seconds
        async with self._able_to_judge_leases():
            while not (gone := await self.vacancy()):
                if _is_locked(leader) or time.monotonic() > deadline:
                    raise HelixError(
                        f"{await self._taken()}. Stop it, connect to it as a client, or choose "
                        f"another app. {ONE_WORKER}",
                        ErrorCode.FRAMEWORK_START_REFUSED,
                    )
                await asyncio.sleep(STANDBY_INTERVAL)
        return gone

    @asynccontextmanager
    async def leading(self, worker: str, gone: Leader) -> AsyncIterator[Leader | None]:
        """Have `worker` lead until its lease ends. Gives `None` if another has been quicker."""
        process = f"process {os.getpid()} on {socket.gethostname()}"
        own = Leader(worker=worker, lease_seconds=self._lease_seconds, process=process)
        with _locking(own):
            yield own if await self._record.swap(gone, own) else None

    async def replaced(self, own: Leader) -> None:
        """Wait until another has the lead, as when this process was frozen for a whole lease."""
        while True:
            await asyncio.sleep(LEADER_INTERVAL)
            with suppress(StoreUnavailableError):
                if await self._record.read() != own:
                    return

    @asynccontextmanager
    async def _able_to_judge_leases(self) -> AsyncIterator[None]:
        """Only a process that renews a lease itself can tell a death from the store's outage."""
        standby = new_worker_id(ids.task_queue(self._app, "standby.process"))
        async with holding_lease(self._store, standby, self._lease_seconds):
            yield

    async def _taken(self) -> str:
        return f"App {self._app!r} has a worker already, {(await self._record.read()).process}"


def _lock_file(leader: Leader) -> Path:
    return Path(tempfile.gettempdir(), f"helix-{ids.short_hash(leader.worker, 24)}.lock")


@contextmanager
def _locking(own: Leader) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):  # The folder may be read-only, and the lease is enough.
                lock = stack.enter_context(Lock(path := _lock_file(own)))
                stack.callback(path.unlink, missing_ok=True)
                lock.wait_exclusive()
        yield


def _is_locked(leader: Leader) -> bool | None:
    """Whether the leader's process is alive. `None` if its file isn't on this machine."""
    with suppress(OSError), Lock(_lock_file(leader), create=False) as lock:
        return lock.is_owned()
    return None
