"""A worker's use of a server: the list for each step, and calls that are never sent blindly."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from helix_temporal.core.errors import HelixError
from helix_temporal.definitions.tools import OutcomeUnknownError, Tool, ToolError
from helix_temporal.mcp.addresses import Address
from helix_temporal.mcp.options import Options, seconds
from helix_temporal.mcp.reconnect import ReconnectingSession
from helix_temporal.mcp.results import error_text, value_of
from helix_temporal.mcp.session import McpSession
from helix_temporal.mcp.tool_list import Catalogue, Entry
from helix_temporal.mcp.transports import RequestError

MOST_SENDS = 3
DID_NOT_RUN = "The call did not run."


class ServerConnection:
    """The `Connection` to an MCP server."""

    def __init__(self, name: str, address: Address, options: Options) -> None:
        self._server = f"MCP server {name!r}"
        self._address = address
        self._timeout = None if options.timeout is None else seconds(options.timeout)
        self._catalogue = Catalogue(name, options, self._body)
        self._session = ReconnectingSession(name, address, seconds(options.connect_timeout))

    async def aclose(self) -> None:
        """End the session, or stop the process."""
        await self._session.aclose()

    async def tools(self) -> Sequence[Tool[..., Any]]:
        """Ask every time: not all servers announce a change, and announcements get lost."""
        _, listed = await self._session.reach()
        return [entry.tool for entry in self._catalogue.read(listed).values()]

    def tool(self, name: str) -> Tool[..., Any]:
        """This worker may never have listed it, so the arguments are checked once it has."""
        return Tool(self._body(name), name=name, parameters={}, timeout=self._timeout)

    def _body(self, name: str) -> Callable[..., Awaitable[object]]:
        async def call(**arguments: Any) -> object:
            return await self._call(name, arguments)

        return call

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        """Send the call again only if it never ran, or is idempotent."""
        may_have_run = False
        for _ in range(MOST_SENDS):
            try:
                line, entry = await self._find(name, arguments)
            except (HelixError, ToolError) as error:
                problem = str(error)
                break
            try:
                return await self._send(line, entry, arguments)
            except RequestError as error:
                verb = "refused the call" if error.is_answer else "gave no answer"
                problem = f"{self._server} {verb}. {error}."
                if error.is_answer and not error.never_ran:
                    raise ToolError(problem) from None
                may_have_run |= not error.never_ran
                if error.is_answer or (may_have_run and not entry.tool.idempotent):
                    break
        raise (
            OutcomeUnknownError(problem) if may_have_run else ToolError(f"{problem} {DID_NOT_RUN}")
        )

    async def _find(self, name: str, arguments: dict[str, Any]) -> tuple[McpSession, Entry]:
        """Listing first also finds a dead server or an expired session before the call leaves."""
        line, listed = await self._session.reach()
        if not (entry := self._catalogue.read(listed).get(name)):
            raise ToolError(f"{self._server} no longer offers {name!r}.")
        try:
            entry.tool.signature.bind(arguments)
        except ValueError as error:
            raise ToolError(f"{name!r} has changed, and the arguments are wrong {error}.") from None
        return line, entry

    async def _send(self, line: McpSession, entry: Entry, arguments: dict[str, Any]) -> object:
        try:
            # The runtime's own limit comes first, but it puts none on a call that was approved.
            async with asyncio.timeout(self._timeout):
                result = await line.call_tool(entry.listed.name, arguments)
        except TimeoutError:
            raise OutcomeUnknownError(f"The call timed out after {self._timeout:g} s.") from None
        if result.is_error:
            raise ToolError(self._address.hide(error_text(result)))
        return value_of(result)
