"""The requests that a step, a turn and an idle worker cost on Cloudflare, by store and driver.

Run it with `python -m tests.cloudflare python -m benchmarks.cloudflare`.
"""

import asyncio
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from unittest.mock import patch

import httpx2

from helix_temporal import Agent, tool
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.stores.backends.cloudflare.stream import CloudflareStream
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from helix_workers.cloudflare.calls import Calls
from tests.cloudflare.miniflare import Miniflare

STEPS = 100
TURNS = 20
IDLE_SECONDS = 30
COLUMNS = ("to the Worker", "to Python", "wake-ups", "objects", "d1", "ms")


@tool
async def look_up() -> str:
    """Give a result of 1 KB."""
    return "x" * 1000


def agent_of(name, steps):
    script = ScriptedModel(*[call("look_up")] * steps, "Done.")
    return Agent(name, model=script, tools=[look_up], max_steps=steps + 1)


class Meter:
    """Counts what Python sends and is sent, and asks Miniflare for the rest."""

    def __init__(self, miniflare):
        self._url = f"http://127.0.0.1:{miniflare.port}/counts"
        self._counts = Counter()

    @contextmanager
    def attached(self):
        with (
            self._counting(WorkerClient, "call", "to the Worker"),
            self._counting(Calls, "answer", "to Python"),
            self._counting(CloudflareStream, "_publish", "wake-ups"),
        ):
            yield self

    def _counting(self, owner, method, column):
        original = getattr(owner, method)

        def counted(*args, **options):
            self._counts[column] += 1
            return original(*args, **options)

        return patch.object(owner, method, counted)

    async def cost_of(self, work):
        before = await self._read()
        await work
        after = await self._read()
        return {column: after[column] - before[column] for column in COLUMNS}

    async def _read(self):
        async with httpx2.AsyncClient(trust_env=False) as http:
            inside = (await http.get(self._url)).json()
        return Counter({**self._counts, **inside, "ms": time.perf_counter() * 1000})


async def measure(store, meter):
    short, long = agent_of("short", 0), agent_of("long", STEPS)
    async with local([short, long], engine="cloudflare", store=store) as helix:

        async def turns(agent, count):
            for _ in range(count):
                result = await (await helix.execute(agent, "Go")).result()
                assert result.output == "Done.", result

        await turns(short, 1)
        idle = await meter.cost_of(asyncio.sleep(IDLE_SECONDS))
        plain = await meter.cost_of(turns(short, TURNS))
        stepped = await meter.cost_of(turns(long, 1))

    def above_idle(cost, count):
        share = cost["ms"] / idle["ms"]
        net = {name: (cost[name] - idle[name] * share) / count for name in COLUMNS}
        return net | {"ms": cost["ms"] / count}

    turn, whole = above_idle(plain, TURNS), above_idle(stepped, 1)
    return {
        "a step": {name: (whole[name] - turn[name]) / STEPS for name in COLUMNS},
        "a plain turn": turn,
        "an idle second": {name: idle[name] / idle["ms"] * 1000 for name in COLUMNS},
    }


async def main():
    print(f"{'':30}", *(f"{name:>14}" for name in COLUMNS))
    for store, driver in product(("d1", "do"), ("workflow", "alarm")):
        with (
            tempfile.TemporaryDirectory() as folder,
            Miniflare(Path(folder), HELIX_DRIVER=driver, COUNT_REQUESTS=True) as miniflare,
            Meter(miniflare).attached() as meter,
        ):
            costs = await measure(f"{store}+{miniflare.url('benchmark')}", meter)
        for what, cost in costs.items():
            figures = (f"{cost[name]:14.1f}" for name in COLUMNS)
            print(f"{store} {driver:9} {what:17}", *figures, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
