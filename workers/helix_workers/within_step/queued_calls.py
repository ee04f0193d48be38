"""Waits for a call on a tool's task queue, which runs as a workflow of its own."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from helix_activities import WorkerContext
from helix_temporal.core.activity_payloads import Activity, CallsResult, QueueResult, Wire
from helix_temporal.core.errors import ErrorCode, Failure, HelixError
from helix_temporal.stores.watchers import wait_for_wake
from helix_workers.in_process.slots import Place
from helix_workers.within_step.attempts import Attempts
from helix_workflows.scheduler import Job

FIRST_PAUSE = 0.005
"""Seconds. The call's wake-up comes a moment before the engine has its outcome."""
LONGEST_PAUSE = 1.0


class Where(Enum):
    """Where a call is that has no outcome yet."""

    ON_QUEUE = auto()
    WITH_WORKER = auto()


async def await_queued_call(
    worker: WorkerContext,
    attempts: Attempts,
    workflow_id: str,
    job: Job,
    look: Callable[[], Awaitable[Wire | Failure | Where]],
    topic: str,
) -> Wire | Failure:
    """The call's result. It waits for busy workers, outlasts dead ones, and gives up on none.

    `look` gives the call's outcome or where it is, and queues one that no live worker has. The
    call's worker wakes `topic` in the store when it is done.
    """
    patience = (
        job.queue_timeout.total_seconds() if job.queue_timeout else worker.timing.queue_timeout
    )
    check_at, pause = time.monotonic() + patience, LONGEST_PAUSE
    with worker.store.transactor.stream.watch(topic) as woken:
        while True:
            with suppress(HelixError):  # The engine or the store is down.
                outcome = await look()
                if not isinstance(outcome, Where):
                    return outcome
                if outcome is Where.WITH_WORKER:
                    check_at = time.monotonic() + patience
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + patience
                check = replace(job, name=Activity.CHECK_TOOL_QUEUE)
                if isinstance(checked := await attempts.run(workflow_id, check, Place()), Failure):
                    return checked
                if not (queue := QueueResult.from_wire(checked)).keep_waiting:
                    await worker.dispatcher.engine.terminate(workflow_id, "Nothing waits for it.")
                    return CallsResult(status=queue.status).to_wire()
            was_woken = await wait_for_wake(woken, min(pause, patience))
            pause = FIRST_PAUSE if was_woken else min(2 * pause, LONGEST_PAUSE)


def lost_call(job: Job, how: str) -> Failure:
    """The failure of a call whose workflow has ended without an outcome."""
    message = f"The workflow of a call on the task queue {job.task_queue!r} ended ({how})."
    return Failure(code=ErrorCode.FRAMEWORK_WORKFLOW_LOST, message=message, retryable=True)
