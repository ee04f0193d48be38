"""Worker processes for a test to kill or freeze. Run as a module, it is one of them."""

import asyncio
import importlib
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from helix_workers import Timing, Worker

ROOT = Path(__file__).parents[2]


class Fleet:
    """Starts workers for the `agents` of a module in `tests.support.apps`."""

    def __init__(self, env):
        self.env = env
        self._processes = []

    async def start(self, module, *, timing=None, **options):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__, module, json.dumps([timing or {}, options])),
            cwd=ROOT,
            env={**os.environ, **self.env},
            stdout=asyncio.subprocess.PIPE,
        )
        self._processes.append(process)
        assert await process.stdout.readline() == b"ready\n"
        return process

    async def kill(self, *processes):
        """SIGKILL the given workers, or all."""
        for process in processes or self._processes:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            await process.wait()


async def _serve(app, timing, options):
    agents = importlib.import_module(f"tests.support.apps.{app}").agents
    async with Worker(agents, timing=Timing(**timing), **options) as worker:
        print("ready", flush=True)
        await worker.wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], *json.loads(sys.argv[2])))
