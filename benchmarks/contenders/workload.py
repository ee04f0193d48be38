"""The turn that every contender runs, and how its process takes orders. Standard library only."""

import asyncio
import gc
import json
import os
import sys
import time
from itertools import pairwise
from typing import NamedTuple

PATIENCE = 15
"""A turn fails after this many seconds without a request to the model. Temporal would retry for
ever a workflow task whose payload is too large."""

_asked_at = []
_ordered = None


class Work(NamedTuple):
    """After `history` earlier messages, the model calls a tool `steps` times for `size` bytes."""

    steps: int
    size: int = 1000
    history: int = 0


def earlier(count):
    """The role and the text of each message before the turn."""
    return [("assistant" if n % 2 else "user", f"{n:x<200}") for n in range(count)]


def next_move(messages):
    """What the scripted model does: a call's id and arguments, or else its last words."""
    note_progress()
    results = (len(messages) - _ordered.history) // 2
    if results < _ordered.steps:
        return f"call-{results}", {"size": _ordered.size}
    return str(results)


def note_progress():
    """The model has a request, or bare Temporal has run what stands for one."""
    _asked_at.append(time.perf_counter())


def filler(size):
    """The tool's result."""
    return "x" * size


async def take_orders(turn, prepare=None):
    """Answer each line of stdin with one of stdout. `turn(work, id)` gives the last words.

    `prepare(work, id)` is not timed.
    """
    global _ordered
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Temporal's core logs to stdout.
    gc.collect()
    print("ready", file=reports, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        work, ids = json.loads(line)
        _ordered = work = Work(*work)
        for id in ids if prepare else ():
            await prepare(work, id)
        _asked_at.clear()
        began = time.perf_counter()
        try:
            words = await _unless_stuck(asyncio.gather(*(turn(work, id) for id in ids)))
            seconds = time.perf_counter() - began
            assert set(words) == {str(work.steps)}, f"The model saw {words[0]} results."
            gaps = [later - sooner for sooner, later in pairwise(_asked_at)]
            report = {"seconds": seconds, "gaps": gaps}
        except Exception as error:
            report = {"failure": str(error.__cause__ or error) or repr(error)}
        print(json.dumps(report), file=reports, flush=True)


async def _unless_stuck(turns):
    began = time.perf_counter()
    while not turns.done():
        await asyncio.wait([turns], timeout=1)
        if time.perf_counter() - max([began, *_asked_at[-1:]]) > PATIENCE and turns.cancel():
            await asyncio.wait([turns])
            raise TimeoutError(f"The model had no request for {PATIENCE} s.")
    return turns.result()


def setting(name):
    """`TEMPORAL`, `POSTGRES`, or the contender's `FOLDER` or `VARIANT`."""
    return os.environ[f"BENCHMARK_{name}"]
