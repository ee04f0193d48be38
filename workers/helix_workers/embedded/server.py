"""The base class of the embedded servers, and how their programs are run."""

import os
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from helix_workers.embedded.folder import Folder
from helix_workers.embedded.locks import Lock

if sys.platform != "win32":
    import pwd

# Nothing else is passed on: `PG*` and `TEMPORAL_*` would reconfigure a server, and keys would leak.
_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH")

PORT_TAKEN = r"(?i)address already in use"
# Lines that say why a program failed, the most specific first.
_ERROR_PATTERNS = (
    PORT_TAKEN,
    r"(FATAL|PANIC): ",
    r"(?i)^(\w+: )?(error|panic):",
    r"(?i)error|fail|can't|bad ",
)


class StartError(Exception):
    """Why a server didn't start, in one line."""


@dataclass(frozen=True)
class Account:
    """A user to run a program as."""

    uid: int
    gid: int


def unprivileged_account() -> Account | None:
    """`nobody` if we are root, for a program that refuses root."""
    if os.geteuid() != 0:
        return None
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return Account(65534, 65534)
    return Account(nobody.pw_uid, nobody.pw_gid)


@dataclass(frozen=True)
class Command:
    """A program and how to run it."""

    args: Sequence[str | Path]
    cwd: Path = Path("/")
    env: Mapping[str, str] = field(default_factory=dict)
    account: Account | None = None
    fds: Sequence[int] = ()

    def start(self, stdout: int | None = None) -> subprocess.Popen[bytes]:
        """Start it. Its output goes where ours does, unless `stdout` says otherwise."""
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return subprocess.Popen(
            self.args,
            cwd=self.cwd,
            env={**inherited, "LC_ALL": "C", **self.env},
            user=self.account.uid if self.account else None,
            group=self.account.gid if self.account else None,
            extra_groups=[] if self.account else None,
            pass_fds=self.fds,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
        )

    def output(self) -> str:
        """Run a quick command and return its output, or "" if it fails, hangs or can't start."""
        try:
            with self.start(subprocess.PIPE) as process:
                try:
                    printed, _ = process.communicate(timeout=20)
                finally:
                    process.kill()
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return printed.decode(errors="replace") if process.returncode == 0 else ""


class Server(ABC):
    """Starts one kind of server, which must stop cleanly on SIGINT."""

    program_name: ClassVar[str]
    port_count: ClassVar[int] = 1
    # The log line that means clients can connect. An open port could be another program's.
    ready_line: ClassVar[re.Pattern[str]]

    def __init__(self, folder: Folder, program: Path) -> None:
        self.folder = folder
        self.program = program

    @staticmethod
    @abstractmethod
    def address(folder: Folder, ports: Sequence[int]) -> str:
        """What a client connects to."""

    @abstractmethod
    def start(self, ports: Sequence[int], data_lock: Lock) -> subprocess.Popen[bytes]:
        """Prepare the data and start the server. Every process started inherits `data_lock`."""


def cause(output: str, returncode: int) -> str:
    """The line of a failed program's output that best says why it failed."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for pattern in _ERROR_PATTERNS:
        for line in reversed(lines):
            if re.search(pattern, line):
                return _shortened(line)
    ending = f"signal {-returncode}" if returncode < 0 else f"status {returncode}"
    printed = f" after printing: {_shortened(lines[-1])}" if lines else ""
    return f"it ended with {ending}{printed}"


def _shortened(line: str) -> str:
    # The end is kept, since that is where a chain of wrapped errors has its cause.
    return line if len(line) <= 400 else f"{line[:100]} ... {line[-300:]}"
