"""File locks, which the kernel releases however their holder dies."""

import os
import sys
from pathlib import Path
from typing import Self

if sys.platform != "win32":
    import fcntl


class Lock:
    """An `flock` on a file. Two instances exclude each other even within one process."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.fd = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def try_shared(self) -> bool:
        """Try to take a shared lock, without blocking."""
        return self._try(fcntl.LOCK_SH)

    def try_exclusive(self) -> bool:
        """Try to take the exclusive lock, without blocking."""
        return self._try(fcntl.LOCK_EX)

    def wait_exclusive(self) -> None:
        """Block until we hold the exclusive lock."""
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def is_owned(self) -> bool:
        """Whether someone else holds the exclusive lock. This releases any lock of our own."""
        owned = not self.try_shared()
        self.release()
        return owned

    def release(self) -> None:
        """Give the lock up, also for any child process that inherited it."""
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    def close(self) -> None:
        """Close the file. A child process that inherited the lock goes on holding it."""
        os.close(self.fd)

    def _try(self, mode: int) -> bool:
        try:
            fcntl.flock(self.fd, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
