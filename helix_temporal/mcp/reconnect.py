"""Keeps a line to a server, and opens another when it breaks."""

import asyncio
import logging
import random
from contextlib import suppress

from mcp import types

from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.mcp.addresses import Address, Program
from helix_temporal.mcp.session import McpSession
from helix_temporal.mcp.transports import RequestError

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 5.0

logger = logging.getLogger("helix.mcp")


class ReconnectingSession:
    """All who wait for the server share one try at a time, and one backoff."""

    def __init__(self, name: str, address: Address, patience: float) -> None:
        self._name = name
        self._address = address
        self._patience = patience
        self._failures = 0
        self._lines: set[McpSession] = set()
        self._is_closed = False
        self._line = self._dial()

    async def reach(self) -> tuple[McpSession, list[types.Tool]]:
        """A line that has just answered, and the tools that it listed."""
        failure = RequestError("No answer came")
        line = self._line
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                while not (failure.is_lasting or self._is_closed):
                    if self._line.is_over:
                        self._line = self._dial()
                    line = self._line
                    try:
                        listed = await line.list_tools()
                    except RequestError as error:
                        failure = error
                        self._give_up(line, error)
                    else:
                        self._recover()
                        return line, listed
        if line.listed is not None and line.calls and not line.is_over:
            return line, line.listed  # A server that does one thing at a time is busy, not down.
        if line.is_open:
            self._give_up(line, failure)
        raise self._unreachable(failure)

    async def aclose(self) -> None:
        """Hang up, and wait until no process is left."""
        self._is_closed = True
        for line in self._lines:
            line.hang_up()
        if self._lines:
            await asyncio.wait([line.task for line in self._lines])

    def _dial(self) -> McpSession:
        backoff = FIRST_BACKOFF * (2 ** min(self._failures, 16) - 1)
        # However long the server was down, each who waits sees a few tries.
        delay = min(backoff, LONGEST_BACKOFF, self._patience / 4) * random.uniform(0.5, 1)
        line = McpSession(self._address, delay=delay, patience=self._patience)
        self._lines.add(line)
        line.task.add_done_callback(lambda task: self._forget(line))
        return line

    def _forget(self, line: McpSession) -> None:
        self._lines.discard(line)
        if not self._is_closed:
            self._give_up(line, line.failure)

    def _give_up(self, line: McpSession, failure: RequestError) -> None:
        if line.is_retired:
            return
        line.retire()
        if not self._failures:
            logger.warning("MCP server %r can't be reached. %s.", self._name, failure)
        self._failures += 1

    def _recover(self) -> None:
        if self._failures:
            logger.info("MCP server %r answers again.", self._name)
        self._failures = 0

    def _unreachable(self, failure: RequestError) -> HelixError:
        waited = "" if failure.is_lasting else f" within {self._patience:g} s"
        advice = (
            "Check its command, and what it wrote to the worker's standard error"
            if isinstance(self._address, Program)
            else "Check that it is up, and its URL and headers"
        )
        return HelixError(
            f"MCP server {self._name!r} ({self._address}) did not list its tools{waited}. "
            f"{failure}. {advice}.",
            ErrorCode.FRAMEWORK_TOOL_SOURCE,
            retryable=not failure.is_lasting,
        )
