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
        return await self._spawn(__name__, module, json.dumps([timing or {}, options]))

    async def answer_at_once(self, session_id, shares):
        """Have a process for each list of call ids answer them. Gives each status and run id."""
        module = "tests.support.answerer"
        processes = await asyncio.gather(*(self._spawn(module, session_id, *s) for s in shares))
        printed = await asyncio.gather(*(process.communicate(b"go\n") for process in processes))
        return [outcome for output, _ in printed for outcome in json.loads(output)]

    async def _spawn(self, module, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", module, *arguments),
            cwd=ROOT,
            env={**os.environ, **self.env},
            stdin=asyncio.subprocess.PIPE,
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
