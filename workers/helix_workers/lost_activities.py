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
from helix_temporal.core.activity_payloads import Activity
from helix_temporal.core.errors import HelixError
from helix_temporal.core.rules.recovery import work_under_way
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.engine.protocol import Execution, PendingActivity, RetryReason

logger = logging.getLogger("helix.worker")

OURS = set(Activity) - {Activity.START_AGENT, Activity.RUN_AGENT}
"""The activities of a run's steps. Those of an application's own loop have their own timeouts."""

RECHECK_DELAY = 3.0
"""Seconds in which an attempt that has only just begun, or just ended, shows it."""

SECOND_RECHECK_DELAY = 30.0
"""If a retry changed nothing, the attempt is more likely in slow code, such as a `stop_when`."""

FOLLOW_UPS = 10
FOLLOW_UP_DELAY = 0.5


async def retry_lost_activities(
    context: WorkerContext, session: SessionRecord, workflow: Execution
) -> bool:
    """Retry those of dead workers now, and those that the store knows nothing of in a moment.

    False if there are none of either kind.
    """
    if workflow.worker:
        return await _take_from_dead(context, session, workflow.worker)
    started = _started(workflow)
    if await _retry_those_of_dead(context, session, started):
        context.background.start((session.fence, "dead"), partial(_follow_up, context, session))
    elif len(started) > work_under_way(session):
        context.background.start(session.fence, partial(_retry_if_idle, context, session, started))
    else:
        return False
    return True


def attending_workers(session: SessionRecord, workflow: Execution) -> set[str] | None:
    """The workers of a run's activities, if the run only waits: for those, children or a limit."""
    started, at_work = _started(workflow), work_under_way(session)
    if workflow.worker:
        return {workflow.worker}
    is_in_hand = len(workflow.activities) == len(started) <= at_work and workflow.task_attempt <= 1
    if is_in_hand and (at_work or session.head.awaited or session.throttle):
        return {activity.worker for activity in started if activity.worker}
    return None


def _started(workflow: Execution | None) -> set[PendingActivity]:
    return {a for a in workflow.activities if a.worker and a.name in OURS} if workflow else set()


async def _take_from_dead(context: WorkerContext, session: SessionRecord, worker: str) -> bool:
    """For a workflow that one worker holds: take it from that worker only if it is dead."""
    assert session.run
    if is_dead := await context.store.leases.is_dead(worker):
        logger.info("Session %r goes on without the worker %s.", session.id, worker)
        await context.dispatcher.engine.retry_activity(session.run.workflow_id, worker)
    return is_dead


def _is_queued(workflow: Execution | None) -> bool:
    return bool(workflow and any(not activity.worker for activity in workflow.activities))


async def _retry_those_of_dead(
    context: WorkerContext, session: SessionRecord, started: set[PendingActivity]
) -> bool:
    assert session.run
    workers = {activity.worker for activity in started if activity.worker}
    dead = await context.store.leases.dead_among(workers)
    for activity in started:
        if activity.worker in dead:
            logger.info("Session %r goes on without the worker %s.", session.id, activity.worker)
            await context.dispatcher.engine.retry_activity(session.run.workflow_id, activity.id)
    return bool(dead)


async def _follow_up(context: WorkerContext, session: SessionRecord) -> None:
    """A frozen worker's open polls can take a retry too, so check until a live worker has it."""
    assert session.run
    with suppress(HelixError):  # The next visit tries again.
        for _ in range(FOLLOW_UPS):
            await asyncio.sleep(FOLLOW_UP_DELAY)
            workflow = await context.dispatcher.engine.describe(session.run.workflow_id)
            started = _started(workflow)
            if not (await _retry_those_of_dead(context, session, started) or _is_queued(workflow)):
                return


async def _retry_if_idle(
    context: WorkerContext, session: SessionRecord, started: set[PendingActivity]
) -> None:
    assert session.run
    engine, workflow_id = context.dispatcher.engine, session.run.workflow_id
    is_second = all(activity.last_error == RetryReason.UNATTENDED for activity in started)
    await asyncio.sleep(SECOND_RECHECK_DELAY if is_second else RECHECK_DELAY)
    with suppress(HelixError):
        still = started & _started(await engine.describe(workflow_id))
        latest = await context.store.transactor.load(session.id)
        if latest.lengths == session.lengths and len(started) > work_under_way(latest):
            for activity in still:
                await engine.retry_activity(workflow_id, activity.id)
