"""The agents under test, and the worker process that serves them."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from helix_workers import Worker
from tests.chaos import ledger
from tests.support.wire import CHAT

LINGER = 0.3
"""How long a body goes on after its effect: the time in which a fault does the most harm."""

IDEMPOTENT = {"reserve"}


class Account(BaseModel):
    credits: list[str] = []


async def _act(name, ctx, order):
    effect = ledger.Effect(name, order, ctx.call_id, ctx.idempotency_key, os.getpid())
    ledger.record(os.environ["TEST_LEDGER"], effect)
    await asyncio.sleep(LINGER)
    return f"{name} {order} is done"


@tool
async def charge(ctx: ToolContext, order: str) -> str:
    return await _act("charge", ctx, order)


@tool(local=True)
async def stamp(ctx: ToolContext, order: str) -> str:
    return await _act("stamp", ctx, order)


@tool(idempotent=True)
async def reserve(ctx: ToolContext, order: str) -> str:
    return await _act("reserve", ctx, order)


@tool(approval=True)
async def refund(ctx: ToolContext, order: str) -> str:
    return await _act("refund", ctx, order)


@tool
async def credit(ctx: ToolContext[Account], order: str) -> str:
    ctx.state.credits.append(order)
    return await _act("credit", ctx, order)


_shared = {"model": CHAT, "tools": [charge, stamp, reserve, refund, credit], "state": Account}
clerk = Agent("clerk", **_shared)
agents = [
    Agent("shop", subagents=[clerk], **_shared),
    Agent("kiosk", subagents=[clerk], local=True, **_shared),
]


def serve(folder: Path, env, version, timing, is_ready):
    """A worker process. SIGTERM stops it cleanly, and it does not outlive the run."""
    os.environ.clear()
    os.environ.update(env)
    log = os.open(folder / "workers.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    logging.basicConfig(format=f"%(asctime)s {version} %(process)d %(name)s: %(message)s")
    logging.getLogger("helix").setLevel(logging.INFO)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    async def work():
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
        with suppress(asyncio.CancelledError):
            async with Worker(agents, version=version, timing=timing) as worker:
                is_ready.value = True
                await worker.wait()

    asyncio.run(work())


def _end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)
