"""Carries a workflow's requests from DBOS's event loop to its worker's, until that one stops."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from helix_activities import WorkerContext
from helix_temporal.core.activity_payloads import TurnInput, Wire
from helix_temporal.core.errors import Failure
from helix_temporal.engine.dbos.engine import DbosEngine, topic_of
from helix_temporal.engine.protocol import EngineUnavailableError
from helix_workers.dbos.queued_calls import run_on_queue
from helix_workers.in_process.slots import Place
from helix_workers.within_step.attempts import Attempts, WorkerStoppingError
from helix_workflows.dbos.scheduler import HandOver
from helix_workflows.scheduler import Job

T = TypeVar("T")

HAND_OVER_TIMEOUT = 5.0
"""Seconds. What a stopping worker still has after that is recovered once its lease is gone."""

_place: contextvars.ContextVar[Place] = contextvars.ContextVar("place")


class WorkerHost:
    """A `Host`. It is made and stopped on the worker's loop, and otherwise called on DBOS's."""

    def __init__(
        self, worker: WorkerContext, engine: DbosEngine, worker_id: str, attempts: Attempts
    ) -> None:
        name, _, self.task_queue = worker_id.partition("@")
        self._executor = name.partition(".")[0]
        self._worker = worker
        self._engine = engine
        self._attempts = attempts
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._waits: set[asyncio.Task[Any]] = set()
        self._held: set[Future[None]] = set()

    @property
    def is_stopping(self) -> bool:
        """Whether it begins no more steps."""
        return self._attempts.stopping.is_set()

    def stop_taking_steps(self) -> None:
        """From now on, each workflow is handed over at its next step, or out of its wait."""
        self._attempts.stopping.set()
        for task in list(self._waits):
            task.get_loop().call_soon_threadsafe(task.cancel)

    async def drain(self) -> None:
        """Give the activities their grace period, and then the workflows a moment to leave."""
        self.stop_taking_steps()
        await self._worker.activities.close(self._worker.timing.grace)
        with suppress(TimeoutError):
            async with asyncio.timeout(HAND_OVER_TIMEOUT):
                while held := list(self._held):
                    await asyncio.wait(map(asyncio.wrap_future, held))

    @contextmanager
    def holding(self, place: Place) -> Iterator[None]:
        """Count a workflow as this worker's during the block. Its activities wait at `place`."""
        _place.set(place)
        self._held.add(left := Future[None]())
        try:
            yield
        finally:
            self._held.remove(left)
            left.set_result(None)

    async def run_job(self, workflow_id: str, step: int, job: Job) -> Wire | Failure:
        if job.task_queue:
            call_id = f"{workflow_id}.call-{step}"
            queued = partial(run_on_queue, self._worker, self._engine, self._attempts, call_id, job)
            return await self.until_stopping(self._on_worker(queued))
        return await self._on_worker(partial(self._attempts.run, workflow_id, job, _place.get()))

    async def run_queued_call(self, workflow_id: str, job: Job) -> Wire | Failure:
        """Run a call for a workflow that is on another worker, and wake that."""

        async def run() -> Wire | Failure:
            outcome = await self._attempts.run(workflow_id, job, Place())
            await self._worker.store.transactor.wake(topic_of(workflow_id))
            return outcome

        return await self._on_worker(run)

    async def launch(self, workflow_id: str, turn: TurnInput) -> None:
        turn = turn.model_copy(update={"fairness_key": _place.get().fairness_key})
        with suppress(EngineUnavailableError):  # A reconciler starts what is owed.
            await self._on_worker(partial(self._engine.start_turn, workflow_id, turn))

    async def until_stopping(self, waiting: Coroutine[Any, Any, T]) -> T:
        self._waits.add(task := asyncio.create_task(waiting))
        if self.is_stopping:
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            self._waits.remove(task)
            task.cancel()
        if task.cancelled():
            raise HandOver(self.task_queue)
        return task.result()

    async def queue_of(self, workflow_id: str) -> str | None:
        """The task queue that a workflow is on. `None` if it is gone, or DBOS doesn't say."""
        with suppress(EngineUnavailableError):
            found = await self._engine.describe(workflow_id)
            return found.task_queue if found else None
        return None

    async def hand_over(self, workflow_id: str, task_queue: str) -> None:
        """Put a workflow on a queue, unless it has been ended or taken meanwhile."""

        async def requeue() -> None:
            found = await self._engine.describe(workflow_id)
            if found and found.worker and found.worker.startswith(self._executor):
                await self._engine.requeue(workflow_id, task_queue)

        while True:
            with suppress(EngineUnavailableError):
                return await self._on_worker(requeue)
            if self.is_stopping:
                return None
            await asyncio.sleep(1)

    async def _on_worker(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` on the worker's loop. It doesn't see DBOS's context variables there."""
        running = self._context.copy().run(asyncio.run_coroutine_threadsafe, work(), self._loop)
        try:
            return await asyncio.wrap_future(running)
        except WorkerStoppingError:
            raise HandOver(self.task_queue) from None
