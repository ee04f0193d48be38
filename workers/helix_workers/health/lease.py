"""Tells clients and other workers that a task queue is being served."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

from helix_temporal.core.errors import HelixError
from helix_temporal.stores.deployments import LEASE, Deployments

RENEWALS_PER_LEASE = 4
FAREWELL_TIMEOUT = 2.0

Renew: TypeAlias = Callable[[], Awaitable[None]]
"""Renews a lease ahead of its time."""


@asynccontextmanager
async def holding_lease(deployments: Deployments, task_queue: str) -> AsyncIterator[Renew]:
    """Hold a lease on `task_queue` for the length of the block."""
    worker = uuid4().hex[:12]
    renew = partial(deployments.report, task_queue, worker, live=True)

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
            await asyncio.wait_for(
                deployments.report(task_queue, worker, live=False), FAREWELL_TIMEOUT
            )


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` until the block ends."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
