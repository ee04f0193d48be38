"""Keeps a worker's lease in the store, which is how other workers know that it is alive."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from helix_temporal import SessionStore
from helix_temporal.core.errors import HelixError
from helix_temporal.stores.backend import Backend
from helix_temporal.stores.leases import RECONNECT_TIME
from helix_temporal.stores.reader import map_backend_errors
from helix_workers.background import in_background, in_own_thread
from helix_workers.health.watchdog import Watchdog

RENEWALS_PER_LEASE = 4
RELEASE_TIMEOUT = 2.0

LONGEST_BLOCK = 90.0
"""Seconds after which a worker whose event loop is blocked lets its lease expire."""


@asynccontextmanager
async def holding_lease(
    store: SessionStore, worker: str, seconds: float, watchdog: Watchdog | None = None
) -> AsyncIterator[asyncio.Event]:
    """Hold a lease for the length of the block. The event is set on finding a peer dead.

    With a `watchdog`, it is renewed from a thread with a connection of its own, so a tool that
    blocks the event loop doesn't make the worker look dead. That takes a store opened from a URL.
    """
    loop, found_dead = asyncio.get_running_loop(), asyncio.Event()
    interval = min(seconds, RECONNECT_TIME.total_seconds()) / RENEWALS_PER_LEASE
    new_backend = store.new_backend if watchdog else None
    backend: Backend | None = None

    async def renew(connections: AsyncExitStack) -> None:
        nonlocal backend
        try:
            async with asyncio.timeout(interval * RENEWALS_PER_LEASE):
                if new_backend and not backend:
                    await map_backend_errors((opened := new_backend()).open())
                    connections.push_async_callback((backend := opened).close)
                if await store.leases.renew(worker, seconds, backend):
                    loop.call_soon_threadsafe(found_dead.set)
            store.write_health.lease_error = None
        except HelixError as error:
            store.write_health.lease_error = error.message
        except TimeoutError:
            if not store.leases.is_renewing():
                store.write_health.lease_error = "It timed out."

    async def keep_renewing() -> None:
        # A renewal doesn't wait for the last one, whose connection may have gone silent.
        async with AsyncExitStack() as connections, asyncio.TaskGroup() as renewals:
            while True:
                await asyncio.sleep(interval)
                if not watchdog or watchdog.silence <= LONGEST_BLOCK:
                    renewals.create_task(renew(connections))

    await store.leases.renew(worker, seconds)
    try:
        async with (in_own_thread if new_backend else in_background)(keep_renewing()):
            yield found_dead
    finally:
        with suppress(HelixError, TimeoutError):
            await asyncio.wait_for(store.leases.release(worker), RELEASE_TIMEOUT)
