"""Has the engine retry the attempts at activities that no worker is running.

Such an attempt's worker is dead, or the engine's message to or from it was lost. The engine's own
heartbeats would notice much later. A needless retry does no harm: it finds the first attempt at
work, and waits for that.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from helix_activities import WorkerContext
from helix_temporal.core.errors import HelixError
from helix_temporal.core.rules.recovery import work_under_way
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.engine.protocol import Execution, PendingActivity

logger = logging.getLogger("helix.worker")

RECHECK_DELAY = 3.0
"""Seconds in which an attempt that has only just begun, or just ended, shows it."""


async def retry_lost_activities(
    context: WorkerContext, session: SessionRecord, workflow: Execution
) -> None:
    """Retry those of dead workers now, and those that the store knows nothing of in a moment."""
    assert session.run
    started = {activity for activity in workflow.activities if activity.worker}
    workers = {activity.worker for activity in started if activity.worker}
    dead = {worker for worker in workers if await context.store.leases.is_dead(worker)}
    for activity in started:
        if activity.worker in dead:
            logger.info("Session %r goes on without the worker %s.", session.id, activity.worker)
            await context.dispatcher.engine.retry_activity(session.run.workflow_id, activity.id)
    if not dead and len(started) > work_under_way(session):
        context.background.start(session.fence, partial(_retry_if_idle, context, session, started))


async def _retry_if_idle(
    context: WorkerContext, session: SessionRecord, started: set[PendingActivity]
) -> None:
    assert session.run
    engine, workflow_id = context.dispatcher.engine, session.run.workflow_id
    await asyncio.sleep(RECHECK_DELAY)
    with suppress(HelixError):  # The next visit tries again.
        workflow = await engine.describe(workflow_id)
        latest = await context.store.transactor.load(session.id)
        is_idle = latest.lengths == session.lengths and len(started) > work_under_way(latest)
        for activity in started & set(workflow.activities if workflow and is_idle else ()):
            await engine.retry_activity(workflow_id, activity.id)
