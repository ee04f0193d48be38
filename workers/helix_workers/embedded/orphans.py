"""Stops servers that outlive their supervisor, so that two never share the same data."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from helix_workers.embedded.folder import Folder
from helix_workers.embedded.locks import Lock
from helix_workers.embedded.server import StartError

STOP_SECONDS = 10

# `read` returns when the supervisor's end of the pipe closes, and `kill 0` signals the whole group.
_WATCHDOG = f"trap '' INT TERM; read _; kill -INT 0; sleep {STOP_SECONDS}; kill -KILL 0"


@contextmanager
def watchdog() -> Iterator[None]:
    """Have our process group stopped if we are killed or crash inside this block."""
    shell = subprocess.Popen(["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE)
    yield
    shell.kill()
    shell.wait()


@contextmanager
def exclusive_data_lock(folder: Folder) -> Iterator[Lock]:
    """Take the data lock, first stopping any process left from an earlier server."""
    with Lock(folder.data_lock) as lock:
        _acquire(lock)
        os.ftruncate(lock.fd, 0)
        os.pwrite(lock.fd, str(os.getpgrp()).encode(), 0)
        yield lock


def stop_orphans(folder: Folder) -> None:
    """Stop what a killed supervisor has left running, if anything."""
    with suppress(OSError, StartError), Lock(folder.data_lock, create=False) as lock:
        _acquire(lock)
        lock.release()


def _acquire(lock: Lock) -> None:
    if lock.try_exclusive():
        return
    # The lock is held, so a process of that session lives, and its id can't have been reused.
    group = int(os.pread(lock.fd, 32, 0) or 0)
    for stop in (signal.SIGINT, signal.SIGKILL):
        if group not in (0, os.getpgrp()):
            with suppress(ProcessLookupError):
                os.killpg(group, stop)
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline:
            if lock.try_exclusive():
                return
            time.sleep(0.02)
    raise StartError("a process of the previous server still has the data open")
