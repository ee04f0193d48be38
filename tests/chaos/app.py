"""The agents under test, and the worker process that serves them."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import time_machine
from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from helix_workers import Worker
from tests.chaos import ledger
from tests.support.wire import CHAT

LINGER = 0.3
"""How long a body goes on after its effect: the time in which a fault does the most harm."""

IDEMPOTENT = {"reserve", "sync_stock"}


class Account(BaseModel):
    credits: list[str] = []


@contextmanager
def _effect(name, ctx, order, seconds):
    path, now = os.environ["TEST_LEDGER"], time.monotonic
    effect = ledger.Effect(
        name, order, ctx.call_id, ctx.idempotency_key, os.getpid(), now(), seconds
    )
    ledger.record(path, effect)
    yield result_of(effect)
    ledger.record(path, replace(effect, returned_at=now()))


def result_of(effect):
    return f"{effect.tool} {effect.order} is done"


async def _act(name, ctx, order, seconds):
    with _effect(name, ctx, order, seconds) as result:
        await asyncio.sleep(seconds)
        return result


def _act_blocking(name, ctx, order, seconds):
    with _effect(name, ctx, order, seconds) as result:
        time.sleep(seconds)
        return result


@tool
async def charge(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return await _act("charge", ctx, order, seconds)


@tool
def ship(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return _act_blocking("ship", ctx, order, seconds)


@tool(local=True)
async def stamp(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return await _act("stamp", ctx, order, seconds)


@tool(local=True)
def label(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return _act_blocking("label", ctx, order, seconds)


@tool(idempotent=True)
async def reserve(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return await _act("reserve", ctx, order, seconds)


@tool(idempotent=True)
def sync_stock(ctx: ToolContext, order: str, seconds: float = LINGER) -> str:
    return _act_blocking("sync_stock", ctx, order, seconds)


@tool(approval=True)
async def refund(ctx: ToolContext, order: str) -> str:
    return await _act("refund", ctx, order, LINGER)


@tool
async def credit(ctx: ToolContext[Account], order: str, seconds: float = LINGER) -> str:
    ctx.state.credits.append(order)
    return await _act("credit", ctx, order, seconds)


@tool
async def jam(ctx: ToolContext, order: str, seconds: float) -> str:
    """Blocks the event loop."""
    return _act_blocking("jam", ctx, order, seconds)


_tools = [charge, ship, stamp, label, reserve, sync_stock, refund, credit, jam]
_shared = {"model": CHAT, "tools": _tools, "state": Account}
clerk = Agent("clerk", **_shared)
agents = [
    Agent("shop", subagents=[clerk], **_shared),
    Agent("kiosk", subagents=[clerk], local=True, **_shared),
]


def skewed(seconds):
    """Within the block, the time of day is `seconds` ahead for this process's Python code."""
    return time_machine.travel(time.time() + seconds)


def serve(folder: Path, env, version, timing, skew, is_ready):
    """A worker process. SIGTERM stops it cleanly, and it does not outlive the run."""
    os.environ.clear()
    os.environ.update(env)
    log = os.open(folder / "workers.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    start_log(f"{version} %(process)d %(name)s: %(message)s")
    logging.getLogger("helix").setLevel(logging.INFO)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    async def work():
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
        with suppress(asyncio.CancelledError):
            async with Worker(agents, version=version, timing=timing) as worker:
                logging.warning("Serving as %s, %+d s ahead.", worker._context.id, skew)
                is_ready.value = True
                await worker.wait()

    with skewed(skew):
        asyncio.run(work())


def start_log(line, **options):
    """Stamp each line with the time that the ledger has, since the time of day is skewed."""
    logging.basicConfig(format=f"%(at).1f {line}", force=True, **options)
    logging.root.handlers[0].addFilter(lambda r: vars(r).setdefault("at", time.monotonic()))


def _end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)
