"""Runs the work of each call as a task of the worker's, which outlasts the call's request."""

import asyncio
import contextvars
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from helix_activities import WorkerContext
from helix_activities.runtime.user_code import log_traceback
from helix_temporal.core.serialization import replace
from helix_temporal.engine.cloudflare.commands import HOLD, Answer, Call, End, Retrying, Run
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_temporal.engine.protocol import PendingActivity
from helix_workers.cloudflare.host import CallHost
from helix_workers.within_step.attempts import Attempts, WorkerStoppingError

KEPT_FOR = 3 * HOLD
"""Seconds after its last request at which work is dropped: its driver has gone elsewhere, or its
workflow has been ended. An attempt that is under way still finishes, and stores its outcome."""

ANSWER_TIMEOUT = 5.0
"""Seconds that a stopping worker gives its answers, once its activities have ended."""


@dataclass
class _Work:
    cursor: str | None
    task: asyncio.Task[Answer]
    expiry: asyncio.TimerHandle | None = None
    retrying: Retrying | None = None
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the task ends, and when one of its activities begins or ceases to keep failing."""


class Calls:
    """One worker's work in hand, by workflow. All of it can be made again from a call."""

    def __init__(self, worker: WorkerContext, engine: CloudflareEngine, concurrency: int) -> None:
        self._worker = worker
        self._engine = engine
        self._attempts = Attempts(worker, self._note_retries, concurrency)
        self._context = contextvars.copy_context()
        self._works: dict[str, _Work] = {}

    async def answer(self, call: Call) -> Answer:
        """Begin the call's work or find it, and answer within `HOLD`.

        Raises `WorkerStoppingError` for a call that another worker must take.
        """
        work = self._works.get(call.id)
        if work is None or work.cursor != call.cursor:
            work = self._begin(call)
        if work.expiry:
            work.expiry.cancel()
        work.expiry = asyncio.get_running_loop().call_later(KEPT_FOR, self._drop, call.id, work)
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD):
                await work.has_news.wait()
        if not work.task.done():
            work.has_news.clear()
            return Answer(cursor=call.cursor, command=Run(), retrying=work.retrying)
        self._drop(call.id, work)
        if work.task.cancelled():
            raise WorkerStoppingError
        return replace(work.task.result(), retrying=work.retrying)

    async def drain(self) -> None:
        """Begin nothing more, give the activities their grace period, and answer their calls."""
        self._attempts.stopping.set()
        await self._worker.activities.close(self._worker.timing.grace)
        if tasks := [work.task for work in self._works.values()]:
            await asyncio.wait(tasks, timeout=ANSWER_TIMEOUT)
        for workflow_id, work in list(self._works.items()):
            self._drop(workflow_id, work)

    def _begin(self, call: Call) -> _Work:
        if self._attempts.stopping.is_set():
            raise WorkerStoppingError
        if earlier := self._works.get(call.id):  # Another worker has answered that call.
            self._drop(call.id, earlier)
        task = asyncio.create_task(self._work_on(call), context=self._context.copy())
        work = self._works[call.id] = _Work(call.cursor, task)
        task.add_done_callback(lambda _: work.has_news.set())
        return work

    async def _work_on(self, call: Call) -> Answer:
        try:
            return await CallHost(self._worker, self._engine, self._attempts, call).answer()
        except WorkerStoppingError:
            raise asyncio.CancelledError from None
        except Exception as error:  # A reconciler then fails the run, or does the timer's work.
            log_traceback(f"The workflow {call.id} raised", error)
            return Answer(command=End(how="failed"))

    def _drop(self, workflow_id: str, work: _Work) -> None:
        work.task.cancel()
        if work.expiry:
            work.expiry.cancel()
        if self._works.get(workflow_id) is work:
            del self._works[workflow_id]

    async def _note_retries(self, workflow_id: str, activity: PendingActivity | None) -> None:
        if work := self._works.get(workflow_id):
            if (work.retrying is None) != (activity is None):
                work.has_news.set()
            work.retrying = Retrying.model_validate(asdict(activity)) if activity else None
