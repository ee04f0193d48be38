"""The `MCPServer` class, with which an application declares a server."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Self, Unpack

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.definitions.tool_source import Connection, ToolSource
from helix_temporal.mcp.addresses import Address, Endpoint, Program, StrPath
from helix_temporal.mcp.options import Options, ServerOptions


@dataclass(eq=False)
class MCPServer(ToolSource):
    """An MCP server, to put in an agent's `tools`. Make one with `stdio` or `http`."""

    name: str
    address: Address
    options: Options = field(repr=False)

    def __post_init__(self) -> None:
        InputLimits().check_id("An MCP server's name", self.name)
        if problem := self.address.problem() or self.options.problem():
            raise InvalidInputError(f"MCP server {self.name!r} {problem}.")

    @classmethod
    def stdio(
        cls,
        name: str,
        command: StrPath,
        args: Sequence[StrPath] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        **options: Unpack[ServerOptions],
    ) -> Self:
        """A program that each worker runs. It inherits little more than `PATH` and `HOME`."""
        return cls(name, Program(command, args, env or {}, cwd), Options.of(name, options))

    @classmethod
    def http(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        **options: Unpack[ServerOptions],
    ) -> Self:
        """A server that speaks streamable HTTP."""
        return cls(name, Endpoint(url, headers or {}), Options.of(name, options))

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        """Start connecting, without waiting for the server."""
        from helix_temporal.mcp.connection import ServerConnection  # The SDK is slow to import.

        async with aclosing(ServerConnection(self.name, self.address, self.options)) as connection:
            yield connection
