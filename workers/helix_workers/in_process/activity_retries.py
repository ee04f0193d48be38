"""Retries an activity with next to no wait between attempts, so that a test ends quickly."""

import asyncio
import json
from collections.abc import Callable
from itertools import count

from helix_activities import WorkerContext
from helix_activities.activities import run_activity
from helix_activities.runtime.activity_context import (
    ActivityContext,
    ActivityFailedError,
    RetryLaterError,
)
from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.activity_payloads import Activity, Wire
from helix_workflows.scheduler import Job

QUICK_ATTEMPTS = 20
PAUSE = 0.05
"""Seconds between any further attempts, so that a store that is down isn't asked in a spin."""


def through_json(wire: Wire) -> Wire:
    """A payload as another process would get it."""
    return json.loads(json.dumps(wire))


async def run_attempts(worker: WorkerContext, job: Job, is_wanted: Callable[[], bool]) -> Wire:
    """Try until an attempt succeeds, fails for good, or has no workflow left to report to."""
    for attempt in count(1):
        pause = 0 if attempt < QUICK_ATTEMPTS else PAUSE
        try:
            work = run_activity(worker, job.name, through_json(job.wire), ActivityContext(attempt))
            return through_json(await asyncio.create_task(work))
        except RetryLaterError as error:
            if error.delay and job.name is Activity.RUN_LLM_STEP:  # The rules bound a backoff.
                pause = 0
        except ActivityFailedError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log_traceback(f"The activity {job.name} failed", error)
        await asyncio.sleep(pause)
        if not is_wanted():
            break
    raise asyncio.CancelledError
