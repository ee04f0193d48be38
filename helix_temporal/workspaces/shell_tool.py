"""A tool that runs shell commands in the workspace. It is not a sandbox."""

import asyncio
import math
import os
import signal
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.definitions.tool_context import ToolContext
from helix_temporal.definitions.tools import Tool

INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
KEPT_BYTES = 15_000
"""How many bytes are kept from the start of the output, and as many from its end."""
KEPT_ON_TIMEOUT = 4_000
DRAIN_SECONDS = 1.0
"""Seconds to wait for the output to close. A process that left the group can keep it open."""

# A watchdog in the process group reads a pipe from the worker, and kills the group when that
# closes. So commands die with a killed worker, and the group's id isn't reused before our kill.
_WATCHDOG_SCRIPT = """
exec 3<&0 </dev/null
( (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & )
exec /bin/sh -c "$1" 3<&-
"""


def shell(
    *,
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
    approval: bool | Callable[..., bool] = False,
    task_queue: str | None = None,
) -> Tool[..., Coroutine[Any, Any, str]]:
    """Make the tool `shell`. A command can do all that the worker's user can, on all its machine.

    `timeout` is the seconds that a command may take. It gets `env`, and of the worker's variables
    only those in `INHERITED`.
    """
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise InvalidInputError(f"The shell needs a timeout above zero, not {timeout!r}.")

    async def run(ctx: ToolContext[None], command: str) -> str:
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        return await _run(command, ctx.workspace, {**inherited, **(env or {})}, timeout)

    description = (
        "Run a command with /bin/sh in the workspace, and get its output and exit status. It has "
        f"no input, and {timeout:g} s. Only files last: what it leaves running is killed."
    )
    return Tool(
        run, name="shell", description=description, approval=approval, task_queue=task_queue
    )


async def _run(command: str, folder: Path, env: dict[str, str], timeout: float) -> str:
    process, output = await asyncio.get_running_loop().subprocess_exec(
        _Output,
        *("/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", command),
        cwd=folder,
        env=env,
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        start_new_session=True,
    )
    try:
        in_time, _ = await asyncio.wait([output.exited], timeout=timeout)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.get_pid(), signal.SIGKILL)
        try:
            await asyncio.wait([output.exited, output.ended], timeout=DRAIN_SECONDS)
        finally:
            process.close()
    if not in_time:
        raise TimeoutError(
            f"The command was killed after {timeout:g} s, and its changes to the workspace are "
            f"dropped. Its output ended with:\n{output.text()[-KEPT_ON_TIMEOUT:]}"
        )
    return f"{output.text()}\n[exit status {process.get_returncode()}]".lstrip("\n")


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start and end of a command's output, and notes its exit and its pipe's close."""

    def __init__(self) -> None:
        self.exited = asyncio.Future[None]()
        self.ended = asyncio.Future[None]()
        self._kept = bytearray()
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        self._dropped += max(len(self._kept) - 2 * KEPT_BYTES, 0)
        del self._kept[KEPT_BYTES:-KEPT_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.ended.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        kept = self._kept[:KEPT_BYTES] + gap + self._kept[KEPT_BYTES:]
        return kept.decode(errors="replace").removesuffix("\n")
