"""Learns which tools are quick, so that their calls can run in the activity of their reply."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

QUICK = 0.5
"""Seconds. Beside a call that takes longer, the cost of an activity is too small to matter."""
CALLS_TO_RECOVER = 10
"""How many quick calls in a row make a tool quick again, after a slow one."""
MAX_TOOLS = 4096
"""A source can offer any number of names. The tool that was called longest ago is forgotten."""


class QuickTools:
    """What one worker has seen of its tools. A tool is quick once a call of it has been."""

    def __init__(self) -> None:
        self._calls_to_go: OrderedDict[tuple[str, str], int] = OrderedDict()
        """By agent and tool, how many more quick calls it needs."""

    def is_quick(self, agent: str, tool: str) -> bool:
        """Whether the next call is likely to be quick. An unknown tool's is not."""
        return self._calls_to_go.get((agent, tool)) == 0

    @contextmanager
    def timing(self, agent: str, tool: str) -> Iterator[None]:
        """Time a call. One that hangs counts as slow while it still runs."""
        key, began = (agent, tool), time.monotonic()
        overdue = asyncio.get_running_loop().call_later(QUICK, self._note, key, CALLS_TO_RECOVER)
        try:
            yield
        finally:
            overdue.cancel()
            if is_slow := time.monotonic() - began >= QUICK:
                self._note(key, CALLS_TO_RECOVER)
        if not is_slow:  # A call that was cut short doesn't get here.
            self._note(key, max(self._calls_to_go.get(key, 0) - 1, 0))

    def _note(self, key: tuple[str, str], calls_to_go: int) -> None:
        self._calls_to_go[key] = calls_to_go
        self._calls_to_go.move_to_end(key)
        if len(self._calls_to_go) > MAX_TOOLS:
            self._calls_to_go.popitem(last=False)
