"""A worker's side of the Cloudflare engine."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from helix_temporal.core.errors import HelixError
from helix_temporal.core.redaction import redact
from helix_temporal.core.serialization import replace
from helix_temporal.engine.cloudflare.commands import Announcement
from helix_temporal.engine.cloudflare.connection import open_engine
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_temporal.stores.connection import settings_of
from helix_workers.background import in_background
from helix_workers.cloudflare.calls import Calls
from helix_workers.cloudflare.listener import Listener
from helix_workers.serving import Assignment, Duties, Serving

logger = logging.getLogger("helix.worker")

ANNOUNCED_FOR = 30.0
"""Seconds. A driver passes over a worker that doesn't answer, so this needn't be short."""
WITHDRAW_TIMEOUT = 2.0


@asynccontextmanager
async def serve(assignment: Assignment) -> AsyncIterator[Serving]:
    """Answer the calls of a task queue for the length of the block."""
    context, options = assignment.context, assignment.options
    context.keeps_runs_here = True
    duties = Duties.of(assignment)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        engine = await enter(open_engine(options, assignment.store))
        listener = Listener.of(settings_of(options), engine.client.address)
        await enter(duties.attending(engine))
        queues = [assignment.task_queue]
        if duties.version:
            queues.append(await context.dispatcher.deadline_queue(assignment.app))
        calls = Calls(context, engine, assignment.concurrency)
        url = await enter(listener.serving(duties.worker_id, queues, calls.answer))
        announcements = [
            Announcement(queue=queue, worker=duties.worker_id, url=url, seconds=ANNOUNCED_FOR)
            for queue in queues
        ]
        # It stays announced while it drains, so that a step's driver keeps coming back to it.
        await enter(_announced(engine, announcements))
        stack.push_async_callback(calls.drain)
        await enter(duties.reconciling())
        yield Serving(engine, duties.version, ping=engine.ping)


@asynccontextmanager
async def _announced(
    engine: CloudflareEngine, announcements: Sequence[Announcement]
) -> AsyncIterator[None]:
    last_problem: str | None = None

    async def announce() -> None:
        nonlocal last_problem
        problem, *_ = await asyncio.gather(*map(engine.announce, announcements))
        if problem and problem != last_problem:
            logger.warning(
                "Cloudflare can't reach this worker: %s %s. Check that HELIX_CLOUDFLARE_CALLBACK "
                "leads to its HELIX_CLOUDFLARE_LISTEN.",
                redact(announcements[0].url),
                problem,
            )
        elif last_problem and not problem:
            logger.info("Cloudflare reaches this worker now.")
        last_problem = problem

    async def repeat() -> None:
        while True:
            await asyncio.sleep(ANNOUNCED_FOR / 3)
            try:
                await announce()
            except HelixError as error:
                logger.warning("Can't tell Cloudflare where this worker is. %s", error.message)

    await announce()
    try:
        async with in_background(repeat()):
            yield
    finally:
        with suppress(HelixError, TimeoutError):
            async with asyncio.timeout(WITHDRAW_TIMEOUT):
                for announcement in announcements:
                    await engine.announce(replace(announcement, seconds=0))
