"""A worker's side of the process engine: it runs the app's workflows itself, or stands by."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from helix_temporal.core.errors import ErrorCode, HelixError, StoreUnavailableError
from helix_temporal.engine.process.connection import RemoteEngine
from helix_temporal.engine.process.leader import Leader
from helix_workers.background import in_background
from helix_workers.in_process.engine import InProcessEngine
from helix_workers.in_process.runner import Runner
from helix_workers.process.election import STANDBY_INTERVAL, Election
from helix_workers.process.engine import ProcessEngine
from helix_workers.process.first_requests import FirstRequests
from helix_workers.process.intake import TIMER_HORIZON, Intake
from helix_workers.serving import Assignment, Duties, Serving
from helix_workers.versions import manifest_of


@asynccontextmanager
async def serve(assignment: Assignment) -> AsyncIterator[Serving]:
    """Run the app's workflows as tasks of this process, for the length of the block."""
    worker = _ProcessWorker(assignment)
    running = asyncio.create_task(worker.run())
    ready = asyncio.create_task(worker.ready.wait())
    try:
        await asyncio.wait([running, ready], return_when=asyncio.FIRST_COMPLETED)
        if running.done():
            running.result()
        yield Serving(
            worker.engine,
            worker.version,
            lambda: asyncio.shield(running),
            attach=worker.first_requests.attach,
        )
    finally:
        ready.cancel()
        running.cancel()
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()


class _ProcessWorker:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._context = assignment, assignment.context
        self._election = Election(assignment)
        self._own = InProcessEngine(TIMER_HORIZON)
        self.engine = ProcessEngine(self._own, RemoteEngine(assignment.store, assignment.app))
        self.first_requests = FirstRequests(self._context, self._own)
        self.version = Duties.of(assignment).version
        self.ready = asyncio.Event()
        """Set once it leads or stands by."""
        self._is_stopping = False
        self._context.keeps_runs_here = True

    async def run(self) -> None:
        """Lead whenever no other worker does, until cancelled."""
        if self.version is None:
            raise HelixError(
                f"The process engine has no workers for a tool's task queue, such as "
                f"{self._assignment.task_queue!r}. Its one worker runs those calls too.",
                ErrorCode.FRAMEWORK_START_REFUSED,
            )
        await self._context.resolve_models()
        await Duties.of(self._assignment).check_sandboxes(self._context.tool_queues)
        if self.version.named:  # A standby with the wrong code is refused now, not at a takeover.
            manifest = manifest_of(self._context.agents.values())
            await self._assignment.store.deployments.admit(
                self._assignment.app, self.version.name, manifest
            )
        while not self._is_stopping:
            try:
                await self._attend(await self._election.vacancy() or await self._await_vacancy())
            except StoreUnavailableError:
                if not self.ready.is_set():
                    raise
                await asyncio.sleep(STANDBY_INTERVAL)

    async def _await_vacancy(self) -> Leader:
        # `local` promises that its runs use its own code, and has a caller who waits for them.
        if self.version and self.version.private and not self.ready.is_set():
            return await self._election.insist()
        self.ready.set()
        return await self._election.stand_by()

    async def _attend(self, gone: Leader) -> None:
        """Take over from `gone`. Once replaced, stay until the tools' threads have returned."""
        context, duties = self._context, Duties.of(self._assignment)
        async with duties.attending(self.engine, other_queues=context.tool_queues):
            try:
                await self._lead(duties, gone)
                while context.stragglers.running:
                    await asyncio.sleep(STANDBY_INTERVAL)
                    if next_gone := await self._election.known_vacancy():
                        await self._lead(duties, next_gone)
            except asyncio.CancelledError:  # Thrown into `deps`, it would skip their clean-up.
                self._is_stopping = True

    async def _lead(self, duties: Duties, gone: Leader) -> None:
        """Run the workflows until another worker has the lead."""
        assignment, context = self._assignment, self._context
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if not (own := await enter(self._election.leading(duties.worker_id, gone))):
                return
            runner = Runner(context, {}, assignment.concurrency)
            queues = assignment.task_queue, await context.dispatcher.deadline_queue(assignment.app)
            await enter(self._own.polled_by(runner, *queues, grace=context.timing.grace))
            reconciler = await enter(duties.reconciling())
            assert reconciler
            await enter(in_background(Intake(context.dispatcher, reconciler).run()))
            self.ready.set()
            await self._election.replaced(own)
