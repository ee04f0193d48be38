"""File locks, which the kernel releases however their holder dies."""

import os
import sys
from pathlib import Path
from typing import Self

if sys.platform != "win32":
    import fcntl


class Lock:
    """One claim on a file. Two of these exclude each other even within one process."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.fd = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def try_shared(self) -> bool:
        """Take the lock alongside others, unless someone has it alone."""
        return self._try(fcntl.LOCK_SH)

    def try_exclusive(self) -> bool:
        """Take the lock alone, unless someone has it."""
        return self._try(fcntl.LOCK_EX)

    def wait_exclusive(self) -> None:
        """Block until the lock is ours alone."""
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def is_owned(self) -> bool:
        """Whether someone else has the lock alone. This gives up any hold of our own."""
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
