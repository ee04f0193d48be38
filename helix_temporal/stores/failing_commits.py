"""Remembers which sessions this process can't commit to.

A store that is nearly full may take a small write and refuse a large one. So a failure is over only
when a commit of about its size has landed, or when nobody here has tried again for a while.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from helix_temporal.stores.backend import Delete, Put

MEMORY = 6.0
"""Seconds. It is longer than the wait between a commit's retries."""


@dataclass(frozen=True)
class _Failure:
    error: str
    size: int
    at: float
    is_repeated: bool
    """A single failure may be a lost acknowledgement, after which nothing is left to commit."""


class FailingCommits:
    """The transactor tells it how each commit went."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}

    def failed(self, session_id: str, writes: Sequence[Put | Delete], error: str) -> None:
        """Note a commit that raised."""
        self._forget_old()
        last = self._failures.get(session_id)
        size = max(_size(writes), last.size if last else 0)
        self._failures[session_id] = _Failure(error, size, time.monotonic(), last is not None)

    def landed(self, session_id: str, writes: Sequence[Put | Delete]) -> None:
        """Note a commit that succeeded."""
        if (last := self._failures.get(session_id)) and 2 * _size(writes) >= last.size:
            del self._failures[session_id]

    def errors(self) -> dict[str, str]:
        """The last error of each session whose commits keep failing."""
        self._forget_old()
        return {name: last.error for name, last in self._failures.items() if last.is_repeated}

    def _forget_old(self) -> None:
        oldest = time.monotonic() - MEMORY
        self._failures = {name: last for name, last in self._failures.items() if last.at > oldest}


def _size(writes: Sequence[Put | Delete]) -> int:
    """The bytes that a commit adds, apart from the session records, which it replaces."""
    puts = (write for write in writes if isinstance(write, Put))
    return sum(len(data or b"") for put in puts for *_, data in (*put.entries, *put.records))
