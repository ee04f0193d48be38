"""Worker processes that take over from one another, each only once it has proved able to start."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

from helix_workers.cli.dev.worker_messages import ORDERS, STOP, Orders
from helix_workers.cli.output.terminal import Terminal


@dataclass(eq=False)
class _Child:
    line: socket.socket
    is_ready: bool = False
    is_dismissed: bool = False

    def dismiss(self) -> None:
        if not self.is_dismissed:
            self.is_dismissed = True
            with suppress(OSError):
                self.line.send(STOP)


class Succession:
    """Within `async with` there is a worker, if the code has ever loaded. None outlives it."""

    def __init__(self, orders: Orders, terminal: Terminal) -> None:
        self._orders = orders
        self._terminal = terminal
        self._children: dict[_Child, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self.renew()
        return self

    async def __aexit__(self, *error: object) -> None:
        for child in self._children:
            child.dismiss()
        await asyncio.gather(*self._children.values())

    def renew(self) -> None:
        """Start a worker on the code as it is now. One that is still starting is out of date."""
        for child in self._children:
            if not child.is_ready:
                child.dismiss()
        ours, theirs = socket.socketpair()
        ours.sendall(ORDERS.dump_json(self._orders) + b"\n")
        ours.setblocking(False)
        child = _Child(ours)
        self._children[child] = asyncio.create_task(self._attend(child, theirs))

    async def _attend(self, child: _Child, theirs: socket.socket) -> None:
        with closing(child.line):
            with theirs:
                process = await _spawn(theirs)
            greeting = asyncio.create_task(self._promote_when_ready(child))
            status = await process.wait()
            greeting.cancel()
            await asyncio.wait([greeting])
        with suppress(OSError):  # What its tools have left running.
            os.killpg(process.pid, signal.SIGKILL)
        del self._children[child]
        if child.is_ready and not child.is_dismissed:
            self._terminal.warn(f"The worker exited with status {status}. Starting another.")
            self.renew()

    async def _promote_when_ready(self, child: _Child) -> None:
        names = b""
        with suppress(ConnectionError):
            names = await asyncio.get_running_loop().sock_recv(child.line, 65536)
        if names and not child.is_dismissed:
            child.is_ready = True
            for other in self._children.keys() - {child}:
                other.dismiss()
            self._terminal.write(f"Worker ready: {names.decode(errors='replace')}\n")


async def _spawn(line: socket.socket) -> asyncio.subprocess.Process:
    # No bytecode is written, as it would hide a second edit of the same size within a second.
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-BPu", "-m", f"{__package__}.worker_process", str(line.fileno())),
        stdin=asyncio.subprocess.DEVNULL,
        pass_fds=[line.fileno()],
        start_new_session=True,
    )
