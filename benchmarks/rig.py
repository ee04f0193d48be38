"""The servers that a benchmark runs on, and the processes that it starts beside them."""

import asyncio
import os
import platform
import re
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg
import psutil
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client

from helix_workers.embedded import embedded

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Rig:
    """Helix's embedded Temporal and Postgres, in a folder that is thrown away."""

    folder: Path
    temporal: str
    postgres: str
    client: Client

    @classmethod
    @asynccontextmanager
    async def started(cls):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)
            async with (
                embedded("temporal", folder) as temporal,
                embedded("postgres", folder) as postgres,
            ):
                yield cls(folder, temporal, postgres, await Client.connect(temporal))

    async def database(self):
        """The URL of an empty database on the one server."""
        name = f"d{uuid4().hex}"
        await self.ask_postgres(f"CREATE DATABASE {name}")
        return urlsplit(self.postgres)._replace(path=name).geturl()

    async def ask_postgres(self, sql, database=None):
        connection = await asyncpg.connect(database or self.postgres)
        try:
            return await connection.fetchval(sql)
        finally:
            await connection.close()

    def servers(self):
        """Each server's process."""
        listeners = {c.laddr.port: c.pid for c in psutil.net_connections() if c.status == "LISTEN"}
        ports = {"temporal": urlsplit(f"//{self.temporal}"), "postgres": urlsplit(self.postgres)}
        return {name: psutil.Process(listeners[url.port]) for name, url in ports.items()}


@asynccontextmanager
async def running(module, *arguments, python=sys.executable, env=None):
    """A process that has printed its first line, which becomes its `greeting`."""
    with tempfile.TemporaryFile("w+") as log:
        process = await asyncio.create_subprocess_exec(
            *(python, "-m", module, *arguments),
            cwd=ROOT,
            env=os.environ | (env or {}),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            limit=2**24,
        )
        try:
            process.greeting = (await process.stdout.readline()).decode().strip()
            if not process.greeting:
                raise RuntimeError(f"{module} ended before it was ready.")
            yield process
        except Exception as error:
            log.seek(0)
            if said := log.read()[-2000:]:
                error.add_note(f"{module} said:\n{said}")
            raise
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def progress(text):
    print(time.strftime("%X"), text, file=sys.stderr, flush=True)


def cpu_seconds(process):
    """What a process and its children have used."""
    total = 0
    for member in process, *process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def megabytes(process):
    """A process's resident memory."""
    return psutil.Process(process.pid).memory_info().rss / 1e6


async def machine(rig):
    """The hardware and the versions, as a sentence."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    temporal = await rig.client.workflow_service.get_system_info(GetSystemInfoRequest())
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
        f"Temporal {temporal.server_version}, "
        f"Postgres {await rig.ask_postgres('SHOW server_version')}."
    )
