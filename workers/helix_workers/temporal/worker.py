"""A worker process's one job: serve agents until it is told to stop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, Self, Unpack

import temporalio.worker
from temporalio.worker import FixedSizeSlotSupplier, WorkerTuner

from helix_activities import Timing, WorkerContext
from helix_activities.runtime.timing import timing_from_environment
from helix_temporal import Agent, Helix, HelixError
from helix_temporal.core import ids
from helix_temporal.core.errors import ErrorCode
from helix_temporal.core.redaction import describe
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.engine.temporal.connection import ConnectOptions, open_temporal
from helix_temporal.engine.temporal.engine import TemporalEngine
from helix_temporal.stores.connection import check_options, open_store, settings_of
from helix_workers.background import in_background
from helix_workers.temporal.decorators import by_workflow_name
from helix_workers.temporal.plugin import HelixPlugin
from helix_workers.temporal.slots import ActivitySlots
from helix_workers.versions import code_version, private_queue

DEFAULT_CONCURRENCY = 1000
"""Activities mostly wait, for a model or for a tool's I/O."""

LOCAL_GRACE = 5.0


class Worker:
    """Serves agents within `async with`, or until cancelled with `await worker.run()`.

    Without `version`, the version is a hash of the agents' code. A `task_queue` that a tool names
    makes this a worker for those calls alone. `workflows` and `activities` are your own.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        *,
        version: str | None = None,
        task_queue: str | None = None,
        max_concurrent_activities: int = DEFAULT_CONCURRENCY,
        timing: Timing | None = None,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
        **options: Unpack[ConnectOptions],
    ) -> None:
        check_options(options, ConnectOptions)
        self.app = settings_of(options).app
        self.task_queue = task_queue or ""
        """Known once the worker has started, unless it was given."""
        self._context = WorkerContext(agents, timing or timing_from_environment())
        self._version = version
        self._concurrency = max_concurrent_activities
        self._workflows = workflows
        self._activities = activities
        self._options = options

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            # Provider SDKs take seconds to import, as long as the services take to start.
            async with in_background(self._warm_up()):
                self.store = await stack.enter_async_context(open_store(self._options))
                self.temporal = await stack.enter_async_context(open_temporal(self._options))
            self.task_queue = self.task_queue or await self._default_queue()
            await stack.enter_async_context(self._polling(self.task_queue))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stack.aclose()

    async def run(self) -> None:
        """Serve until cancelled, and then let the activities finish."""
        async with self:
            await self.wait()

    async def wait(self) -> None:
        """Inside `async with`, wait for as long as the worker is able to poll."""
        await asyncio.wait([self._running])
        self._raise_if_failed()

    @property
    def version(self) -> str | None:
        """The version that is served. A worker for a tool's queue has none."""
        return self._plugin.served.name if self._plugin.served else None

    def client(self) -> Helix:
        """A client whose runs all go to this worker's task queue."""
        served = self._plugin.served
        routes = served.routes if served else None
        engine = TemporalEngine(self.temporal)
        return Helix(Dispatcher(engine, self.store, self.app, routes, self._context.agents))

    async def _warm_up(self) -> None:
        if self.task_queue not in self._context.tool_queues:
            with suppress(HelixError):  # The plugin raises it again, where it can stop the worker.
                await self._context.resolve_models()

    async def _default_queue(self) -> str:
        if self._version is not None:
            self.store.limits.check_id("A version", self._version)
            return ids.task_queue(self.app, self._version)
        # The same code on another store must not share the queue.
        store = await self.store.deployments.identity()
        code = code_version(self._context.agents.values(), by_workflow_name(self._workflows))
        return ids.task_queue(self.app, f"{code}.{store}")

    @asynccontextmanager
    async def _polling(self, task_queue: str) -> AsyncIterator[None]:
        self._plugin = HelixPlugin(
            self._context, version=self._version, store=self.store, app=self.app
        )
        worker = temporalio.worker.Worker(
            self.temporal,
            task_queue=task_queue,
            plugins=[self._plugin],
            workflows=self._workflows,
            activities=self._activities,
            tuner=WorkerTuner.create_composite(
                workflow_supplier=FixedSizeSlotSupplier(max(self._concurrency, 100)),
                activity_supplier=ActivitySlots(self._concurrency),
                local_activity_supplier=FixedSizeSlotSupplier(self._concurrency),
                nexus_supplier=FixedSizeSlotSupplier(self._concurrency),
            ),
            graceful_shutdown_timeout=timedelta(seconds=self._context.timing.grace),
        )
        self._running = asyncio.create_task(worker.run())
        ready = asyncio.create_task(self._plugin.ready.wait())
        try:
            await asyncio.wait([self._running, ready], return_when=asyncio.FIRST_COMPLETED)
            self._raise_if_failed()
            yield
        finally:
            if not ready.done():
                ready.cancel()
                self._running.cancel()
            async with in_background(worker.shutdown()):
                await asyncio.wait([self._running])

    def _raise_if_failed(self) -> None:
        error = self._running.exception() if self._running.done() else None
        if isinstance(error, HelixError):
            raise error.with_traceback(None)
        if error:
            raise HelixError(
                f"The worker can't poll Temporal. {describe(error)}",
                ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
            ) from error


@asynccontextmanager
async def local(
    agents: Sequence[Agent],
    *,
    timing: Timing | None = None,
    workflows: Sequence[type] = (),
    activities: Sequence[Callable[..., Any]] = (),
    **options: Unpack[ConnectOptions],
) -> AsyncIterator[Helix]:
    """Services, a worker and a client in one process.

    The worker has a task queue of its own, so that its runs use this process's code and
    environment. Runs that it leaves unfinished go to the next worker that serves their agent.
    """
    queue = private_queue(settings_of(options).app)
    async with Worker(
        agents,
        task_queue=queue,
        timing=timing or timing_from_environment(grace=LOCAL_GRACE),
        workflows=workflows,
        activities=activities,
        **options,
    ) as worker:
        try:
            yield worker.client()
        finally:
            with suppress(HelixError):
                await worker.store.deployments.forget(worker.app, worker.version or "")
