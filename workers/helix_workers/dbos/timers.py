"""Keeps near timers in a worker's memory, so that a short sleep or timeout ends on time.

The store's due index has every timer, but a reconciler comes to one a few seconds late.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from functools import partial

from helix_activities import WorkerContext
from helix_temporal.core.activity_payloads import Activity, Wire
from helix_workers.in_process.slots import Place
from helix_workers.within_step.attempts import Attempts, WorkerStoppingError
from helix_workflows.scheduler import Job

NEAR = 60.0
"""Seconds. A session that waits for longer holds no memory."""


def time_if_near(
    worker: WorkerContext, attempts: Attempts, timer_id: str, at: float, expire: Wire
) -> None:
    """Nothing cancels the timer. If its wait has ended meanwhile, its activity does nothing."""

    async def fire(left: float) -> None:
        await asyncio.sleep(left)
        with suppress(WorkerStoppingError):
            await attempts.run(timer_id, Job(Activity.EXPIRE_CALL, expire, timedelta.max), Place())

    if (left := at - worker.store.transactor.clock().timestamp()) <= NEAR:
        worker.background.start(timer_id, partial(fire, left))
