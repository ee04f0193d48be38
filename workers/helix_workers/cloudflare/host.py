"""Does the work of a driver's call: a stretch of a run, a timer, or a call on a tool's queue."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from helix_activities import WorkerContext
from helix_temporal.core.activity_payloads import Activity, TurnInput, Wire
from helix_temporal.core.errors import Failure, HelixError
from helix_temporal.core.ids import short_hash
from helix_temporal.core.session.records import DEFAULT_PRIORITY
from helix_temporal.engine.cloudflare.commands import Answer, Call, End, Start
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_workers.in_process.slots import Place
from helix_workers.within_step.attempts import Attempts, WorkerStoppingError
from helix_workers.within_step.queued_calls import Where, await_queued_call, lost_call
from helix_workflows.cloudflare.scheduler import advance
from helix_workflows.outcomes import from_record, to_record
from helix_workflows.scheduler import Job
from helix_workflows.steps import BACKOFF


class CallHost:
    """A `Host` for one call. Its methods raise `WorkerStoppingError` to leave it to another."""

    def __init__(
        self, worker: WorkerContext, engine: CloudflareEngine, attempts: Attempts, call: Call
    ) -> None:
        self._worker = worker
        self._engine = engine
        self._attempts = attempts
        self._call = call
        self._input: Wire = json.loads(call.input)

    async def answer(self) -> Answer:
        """Work until the driver is needed again, however long that takes."""
        if self._call.kind == "turn":
            return await advance(self._call, self)
        if self._call.kind == "timer":
            await self._run_alone(Activity.EXPIRE_CALL)
            return Answer(command=End())
        outcome = await self._run_alone(Activity.RUN_TOOL_CALL)
        await self._worker.store.transactor.wake(_topic_of(self._call.id))
        return Answer(command=End(result=json.dumps(to_record(outcome))))

    async def run_job(
        self, job: Job, first_attempt: int, before_pause: Callable[[float, int], None]
    ) -> Wire | Failure:
        place = Place()
        with suppress(HelixError):  # The loop fails a run whose input it can't read.
            turn = TurnInput.from_wire(self._input)
            place = Place(turn.route.priority or DEFAULT_PRIORITY, turn.fairness_key)
        return await self._attempts.run(self._call.id, job, place, first_attempt, before_pause)

    async def run_on_queue(self, job: Job, workflow_id: str) -> Wire | Failure:
        queue, text = job.task_queue or "", json.dumps(job.wire)

        async def look() -> Wire | Failure | Where:
            found = await self._engine.status(workflow_id)
            if found is None:
                await self._engine.start(
                    Start(id=workflow_id, kind="call", queue=queue, input=text)
                )
            elif found.result:
                return from_record(json.loads(found.result), job)
            elif found.ended:
                return lost_call(job, found.ended)
            elif found.worker:
                if not await self._worker.store.leases.is_dead(found.worker):
                    return Where.WITH_WORKER
                await self._engine.retry_activity(workflow_id, found.worker)
            return Where.ON_QUEUE

        topic = _topic_of(workflow_id)
        waiting = asyncio.create_task(
            await_queued_call(self._worker, self._attempts, workflow_id, job, look, topic)
        )
        stopping = asyncio.create_task(self._attempts.stopping.wait())
        try:
            await asyncio.wait([waiting, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done():
                raise WorkerStoppingError
            return waiting.result()
        finally:
            waiting.cancel()
            stopping.cancel()

    async def _run_alone(self, name: Activity) -> Wire | Failure:
        job = Job(name, self._input, timedelta.max, BACKOFF)
        return await self._attempts.run(self._call.id, job, Place())


def _topic_of(workflow_id: str) -> str:
    """The store's wake-up for a run that waits for a call on a tool's queue."""
    return f"cloudflare:{short_hash(workflow_id)}"
