"""Runs a coroutine for the length of a block."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

STOP_TIMEOUT = 5.0


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` as a task until the block ends."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def in_own_thread(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` on an event loop of its own until the block ends."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner, suppress(asyncio.CancelledError):
            runner.get_loop().run_until_complete(task)

    thread = threading.Thread(target=run, name="helix-background", daemon=True)
    thread.start()
    try:
        yield
    finally:
        with suppress(RuntimeError):  # The work has raised, and its loop is closed.
            loop.call_soon_threadsafe(task.cancel)
        await asyncio.to_thread(thread.join, STOP_TIMEOUT)
