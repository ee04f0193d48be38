"""Requeues the workflows that DBOS's tables give to this process, but that nothing here runs.

DBOS first writes that an executor has a workflow, and then starts it. If the answer to that write
is lost or comes too late, the workflow never starts. No other worker would take it, because this
one's lease holds.
"""

import asyncio
import logging
from contextlib import suppress

from helix_temporal.engine.dbos.engine import DbosEngine
from helix_temporal.engine.protocol import EngineUnavailableError
from helix_workers.dbos.workflows import running_here

logger = logging.getLogger("helix.worker")

INTERVAL = 5.0
"""Seconds between looks. It takes two, since a workflow may be just starting or ending."""


async def requeue_dropped(engine: DbosEngine, executor_id: str, task_queue: str) -> None:
    """Look after one task queue's workflows until cancelled."""
    suspects: set[str] = set()
    while True:
        await asyncio.sleep(INTERVAL)
        with suppress(EngineUnavailableError):
            idle = set(await engine.pending_on(executor_id)) - running_here()
            for workflow_id in idle & suspects:
                logger.info("Nothing runs the workflow %s. It goes back on its queue.", workflow_id)
                await engine.retry_activity(workflow_id, f"{executor_id}@{task_queue}")
            suspects = idle - suspects
