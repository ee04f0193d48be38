"""Keeps a worker's lease in the store, which tells others that its task queue is being polled."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

from helix_temporal.core.errors import HelixError
from helix_temporal.stores.deployments import LEASE, Deployments

RENEWALS_PER_LEASE = 4
RELEASE_TIMEOUT = 2.0

Renew: TypeAlias = Callable[[], Awaitable[None]]
"""Renews the lease at once."""


@asynccontextmanager
async def holding_lease(deployments: Deployments, task_queue: str) -> AsyncIterator[Renew]:
    """Hold a lease on `task_queue` for the length of the block."""
    report = partial(deployments.report, task_queue, uuid4().hex[:12])
    renew = partial(report, live=True)

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(LEASE.total_seconds() / RENEWALS_PER_LEASE)
            with suppress(HelixError):
                await renew()

    await renew()
    try:
        async with in_background(keep_renewing()):
            yield renew
    finally:
        with suppress(HelixError, TimeoutError):
            await asyncio.wait_for(report(live=False), RELEASE_TIMEOUT)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` until the block ends."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
