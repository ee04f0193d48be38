"""Starts the contenders, and has one of them run some turns."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from uuid import uuid4

import platformdirs
import psutil

from benchmarks.contenders.workload import Work
from benchmarks.rig import ROOT, cpu_seconds, progress, running
from benchmarks.roster import PEERS, ROSTER

WARM_UP = Work(5)


class TurnFailedError(Exception):
    """The contender says why."""


@dataclass(frozen=True)
class Lap:
    """One order, carried out."""

    ids: list[str]
    seconds: float
    gaps: list[float]
    """The seconds from each request of the model to the next."""
    cpu: dict[str, float]
    """The seconds that the `worker`, `temporal` and `postgres` used."""


class Contender:
    def __init__(self, process, servers):
        self._process = process
        self._watched = {"worker": psutil.Process(process.pid), **servers}

    async def run(self, work, at_once=1):
        ids = [uuid4().hex for _ in range(at_once)]
        before = self.cpu()
        self._process.stdin.write(json.dumps([work, ids]).encode() + b"\n")
        report = json.loads(await self._process.stdout.readline())
        if "failure" in report:
            raise TurnFailedError(report["failure"])
        return Lap(
            ids, **report, cpu={name: now - before[name] for name, now in self.cpu().items()}
        )

    async def warm_up(self):
        for at_once in 1, 10:
            await self.run(WARM_UP, at_once)

    def cpu(self):
        return {name: cpu_seconds(process) for name, process in self._watched.items()}


@asynccontextmanager
async def contender(rig, name, database=None):
    """One that has started. By default it has a database to itself."""
    entry = ROSTER[name]
    settings = {
        "BENCHMARK_TEMPORAL": rig.temporal,
        "BENCHMARK_POSTGRES": database or await rig.database(),
        "BENCHMARK_FOLDER": str(rig.folder / name),
        "BENCHMARK_VARIANT": entry.variant,
    }
    python = peers_python() if name in PEERS else sys.executable
    module = f"benchmarks.contenders.{entry.module}"
    async with running(module, python=python, env=settings) as process:
        yield Contender(process, rig.servers())


@asynccontextmanager
async def field(rig, names):
    """The contenders by name, warmed up."""
    progress(f"Starting {', '.join(names)}.")
    async with AsyncExitStack() as stack:
        async with asyncio.TaskGroup() as group:
            starts = {
                name: group.create_task(stack.enter_async_context(contender(rig, name)))
                for name in names
            }
        contenders = {name: start.result() for name, start in starts.items()}
        for name, started in contenders.items():
            progress(f"Warming up {name}.")
            await started.warm_up()
        yield contenders


def rounds(names, laps, seconds):
    """The order of the contenders in each lap, such that none always follows the same one.

    All run the same number of laps: at least one, and then as many as fit into `seconds`.
    """
    names, began = list(names), time.monotonic()
    for lap in range(laps):
        if lap and (time.monotonic() - began) * (lap + 1) / lap > seconds:
            return
        first = lap % len(names)
        order = names[first:] + names[:first]
        yield order[::-1] if lap % 2 else order


@cache
def peers_python():
    """The peers have an environment of their own, which is made on first use."""
    folder = platformdirs.user_cache_path("helix-temporal-benchmarks", ensure_exists=True)
    python, wanted = folder / "bin" / "python", ROOT / "benchmarks/contenders/requirements.txt"
    for command in (
        ["venv", "--allow-existing", "--python", sys.executable, folder],
        ["pip", "install", "--compile-bytecode", "--python", python, "--requirement", wanted],
    ):
        # Inside the project, uv would hold the peers to the versions that Helix is tested with.
        subprocess.run(["uv", "--quiet", *command], check=True, cwd=folder)
    return python
