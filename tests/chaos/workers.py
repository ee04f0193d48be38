"""Keeps worker processes running, as an orchestrator would."""

import asyncio
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from itertools import cycle

from tests.chaos import app
from tests.chaos.timeline import Death

SKEWS = (45, -45, 0, -20, 20)
"""The seconds by which the clock of each new worker is ahead, in turn."""

# Workers are forked from a process that has done the imports, which take seconds each time.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "tests.chaos.app",
        "helix_temporal.models.adapter",
        "helix_temporal.models.lookup",
        "pydantic_ai.models.openai",
        "openai.resources.chat",
    ]
)


async def until(condition):
    while not (value := condition()):
        await asyncio.sleep(0.02)
    return value


class WorkerProcess:
    def __init__(self, folder, env, version, timing, skew):
        self.version = version
        self.is_harmed = False
        """It is frozen, or has been told to end."""
        self._is_ready = _context.RawValue("b", False)
        self._process = _context.Process(
            target=app.serve, args=(folder, env, version, timing, skew, self._is_ready), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def exit_code(self):
        return self._process.exitcode

    @property
    def was_ready(self):
        return bool(self._is_ready.value)

    @property
    def is_healthy(self):
        return self.was_ready and not self.is_harmed and self.exit_code is None

    def send(self, number):
        self.is_harmed = number != signal.SIGCONT
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def ended(self):
        await until(lambda: self.exit_code is not None)


class Workers:
    """`size` processes of each version that is up. One that ends is replaced."""

    def __init__(self, folder, env, timing, size, timeline):
        self.all = []
        self.crashes = []
        """The workers that ended by themselves, or badly when told to stop."""
        self._folder, self._env, self._timing, self._size = folder, env, timing, size
        self._timeline, self._skews = timeline, cycle(SKEWS)
        self._keepers = {}

    def healthy(self, version=None):
        return [w for w in self.all if w.is_healthy and version in (None, w.version)]

    async def start(self, version):
        keepers = [asyncio.create_task(self._keep(version)) for _ in range(self._size)]
        self._keepers[version] = keepers
        await until(lambda: len(self.healthy(version)) == self._size)

    async def stop(self, version):
        for keeper in self._keepers.pop(version):
            keeper.cancel()
        await asyncio.gather(*(self._stop(w) for w in self.all if w.version == version))

    async def close(self):
        for keepers in self._keepers.values():
            for keeper in keepers:
                keeper.cancel()
        for worker in self.all:
            worker.send(signal.SIGKILL)
        await asyncio.gather(*(worker.ended() for worker in self.all))

    async def _stop(self, worker):
        await until(lambda: worker.is_healthy or worker.exit_code is not None)
        if worker.exit_code is None:
            await self.terminate(worker)

    def kill(self, worker):
        now = self._timeline.dismissals[worker.pid] = time.monotonic()
        self._timeline.deaths.append(Death(worker.pid, now))
        worker.send(signal.SIGKILL)

    async def freeze(self, worker):
        """Stop a worker for twice the length of its lease."""
        self._timeline.deaths.append(Death(worker.pid, time.monotonic()))
        worker.send(signal.SIGSTOP)
        await asyncio.sleep(2 * self._timing.heartbeat_timeout)
        worker.send(signal.SIGCONT)

    async def terminate(self, worker):
        now = self._timeline.dismissals[worker.pid] = time.monotonic()
        worker.send(signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.ended(), self._timing.grace)
        if worker.exit_code is None:
            self._timeline.deaths.append(Death(worker.pid, now + self._timing.grace))
        await worker.ended()
        if worker.exit_code:
            self.crashes.append(f"worker {worker.pid} stopped with status {worker.exit_code}")

    async def _keep(self, version):
        while True:
            worker = WorkerProcess(
                self._folder, self._env, version, self._timing, next(self._skews)
            )
            self.all.append(worker)
            await worker.ended()
            if not worker.was_ready:  # It refuses to start while a service is away.
                await asyncio.sleep(1)
            elif not worker.is_harmed:
                self.crashes.append(f"worker {worker.pid} ended with status {worker.exit_code}")
