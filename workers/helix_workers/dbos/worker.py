"""A worker's side of the DBOS engine."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from helix_temporal.core.activity_payloads import TurnInput
from helix_temporal.engine.dbos.connection import open_engine
from helix_temporal.engine.dbos.engine import topic_of
from helix_temporal.stores import SessionStore
from helix_workers.background import in_background
from helix_workers.dbos.dropped import requeue_dropped
from helix_workers.dbos.executor import Executor
from helix_workers.dbos.host import WorkerHost
from helix_workers.dbos.retention import delete_old_workflows
from helix_workers.dbos.timers import time_if_near
from helix_workers.dbos.workflows import hosted_by, start_in_place
from helix_workers.serving import Assignment, Duties, Serving
from helix_workers.within_step.attempts import Attempts


@asynccontextmanager
async def serve(assignment: Assignment) -> AsyncIterator[Serving]:
    """Run the workflows of a task queue for the length of the block, and then hand them on."""
    context, store, queue = assignment.context, assignment.store, assignment.task_queue
    context.keeps_runs_here = True
    duties = Duties.of(assignment)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        engine = await enter(open_engine(assignment.options, store))
        executor = await enter(Executor.shared(engine.database))
        duties.worker_id = executor.new_worker_id(queue)
        await enter(duties.attending(engine))
        attempts = Attempts(context, engine.note_retries, assignment.concurrency)
        host = WorkerHost(context, engine, duties.worker_id, attempts)
        stack.enter_context(hosted_by(host))
        stack.push_async_callback(host.drain)

        def start_own(workflow_id: str, turn: TurnInput) -> asyncio.Future[bool] | None:
            if turn.route.task_queue != queue or host.is_stopping:
                return None
            return asyncio.wrap_future(executor.submit(start_in_place(workflow_id, turn)))

        engine.start_in_place = start_own
        engine.time_in_place = partial(time_if_near, context, attempts)
        is_private = bool(duties.version and duties.version.private)
        poll_now = await enter(executor.polling(queue, is_private=is_private))
        await enter(in_background(_at_each_wake(store, queue, poll_now.set)))
        await enter(in_background(requeue_dropped(engine, executor.id, queue)))
        if reconciler := await enter(duties.reconciling()):
            deadlines = await context.dispatcher.deadline_queue(assignment.app)
            await enter(in_background(_at_each_wake(store, deadlines, reconciler.look_again)))
            await enter(in_background(delete_old_workflows(context, engine)))
        yield Serving(engine, duties.version, ping=engine.ping)


async def _at_each_wake(store: SessionStore, task_queue: str, act: Callable[[], None]) -> None:
    with store.transactor.stream.watch(topic_of(task_queue)) as woken:
        while True:
            await woken.wait()
            woken.clear()
            act()
