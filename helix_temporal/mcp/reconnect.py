"""Keeps an MCP session open, and reconnects with backoff when it breaks."""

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
MAX_BACKOFF = 5.0

logger = logging.getLogger("helix.mcp")


class ReconnectingSession:
    """The current session to one server. All callers share one connection attempt and backoff."""

    def __init__(self, name: str, address: Address, timeout: float) -> None:
        self._name = name
        self._address = address
        self._timeout = timeout
        self._failures = 0
        self._open_sessions: set[McpSession] = set()
        self._is_closed = False
        self._session = self._connect()

    async def list_tools(self) -> tuple[McpSession, list[types.Tool]]:
        """List the tools, reconnecting until the timeout. Returns the session used, too."""
        failure = RequestError("No answer came")
        session = self._session
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while not (failure.is_permanent or self._is_closed):
                    if self._session.is_finished:
                        self._session = self._connect()
                    session = self._session
                    try:
                        listed = await session.list_tools()
                    except RequestError as error:
                        failure = error
                        self._retire(session, error)
                    else:
                        self._reset_backoff()
                        return session, listed
        if session.listed is not None and session.calls and not session.is_finished:
            return session, session.listed  # It has a call in flight, so it is busy, not down.
        if session.is_open:
            self._retire(session, failure)
        raise self._unreachable(failure)

    async def aclose(self) -> None:
        """Close every session, and wait until no server process is left."""
        self._is_closed = True
        for session in self._open_sessions:
            session.close()
        if self._open_sessions:
            await asyncio.wait([session.task for session in self._open_sessions])

    def _connect(self) -> McpSession:
        backoff = FIRST_BACKOFF * (2 ** min(self._failures, 16) - 1)
        # The cap lets every caller see a few attempts before its timeout.
        delay = min(backoff, MAX_BACKOFF, self._timeout / 4) * random.uniform(0.5, 1)
        session = McpSession(self._address, delay=delay, timeout=self._timeout)
        self._open_sessions.add(session)
        session.task.add_done_callback(lambda task: self._forget(session))
        return session

    def _forget(self, session: McpSession) -> None:
        self._open_sessions.discard(session)
        if not self._is_closed:
            self._retire(session, session.failure)

    def _retire(self, session: McpSession, failure: RequestError) -> None:
        if session.is_retired:
            return
        session.retire()
        if not self._failures:
            logger.warning("MCP server %r can't be reached. %s.", self._name, failure)
        self._failures += 1

    def _reset_backoff(self) -> None:
        if self._failures:
            logger.info("MCP server %r answers again.", self._name)
        self._failures = 0

    def _unreachable(self, failure: RequestError) -> HelixError:
        waited = "" if failure.is_permanent else f" within {self._timeout:g} s"
        advice = (
            "Check its command, and what it wrote to the worker's standard error"
            if isinstance(self._address, Program)
            else "Check that it is up, and its URL and headers"
        )
        return HelixError(
            f"MCP server {self._name!r} ({self._address}) did not list its tools{waited}. "
            f"{failure}. {advice}.",
            ErrorCode.FRAMEWORK_TOOL_SOURCE,
            retryable=not failure.is_permanent,
        )
