"""One life of a connection, which many runs share."""

import asyncio
import contextvars
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anyio
from mcp import Client, types

from helix_temporal.mcp.addresses import Address
from helix_temporal.mcp.transports import RequestError, explained, open_client

MOST_PAGES = 1000


class McpSession:
    """The SDK's client must be entered and left in one task, so each line has a task to hold it."""

    def __init__(self, address: Address, *, delay: float, patience: float) -> None:
        self.calls = 0
        """How many tool calls are in flight."""
        self.listed: list[types.Tool] | None = None
        """The last list that came over this line."""
        self.failure = RequestError("No answer came", never_ran=True)
        """Why it isn't open."""
        self.is_retired = False
        self._address = address
        self._client: Client | None = None
        self._is_settled = asyncio.Event()
        self._users = 0
        # The SDK stops its child process under this kind of cancellation, but not under asyncio's.
        self._scope = anyio.CancelScope()
        # It outlives the run that needed it first, so it takes none of that run's context.
        self.task = asyncio.create_task(self._hold(delay, patience), context=contextvars.Context())

    @property
    def is_open(self) -> bool:
        """Whether the handshake is done, and nobody has hung up."""
        return self._client is not None and not self._scope.cancel_called

    @property
    def is_over(self) -> bool:
        """Whether new requests need another line."""
        return self.is_retired or self.task.done()

    def retire(self) -> None:
        """Hang up, once the requests that are in flight have ended."""
        self.is_retired = True
        if not self._users:
            self.hang_up()

    def hang_up(self) -> None:
        """Have the task end the session, or stop the process."""
        self._scope.cancel()

    async def list_tools(self) -> list[types.Tool]:
        """Wait for the handshake, and read every page of the list."""
        await self._is_settled.wait()
        tools, cursor = [], None
        with self._used() as client:
            for _ in range(MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    self.listed = tools
                    return tools
        raise RequestError(f"Its list goes on past {MOST_PAGES} pages", is_lasting=True)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Send a call once. Cancelling it tells the server."""
        self.calls += 1
        try:
            with self._used() as client:
                return await client.call_tool(name, arguments)
        finally:
            self.calls -= 1

    @contextmanager
    def _used(self) -> Iterator[Client]:
        if not (self._client and self.is_open):
            raise replace(self.failure)
        self._users += 1
        try:
            with explained(self._address):
                yield self._client
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    async def _hold(self, delay: float, patience: float) -> None:
        try:
            with explained(self._address), self._scope:
                await anyio.sleep(delay)
                self._scope.deadline = anyio.current_time() + patience
                async with open_client(self._address) as self._client:
                    self._scope.deadline = math.inf
                    self._is_settled.set()
                    await anyio.sleep_forever()
        except RequestError as error:
            self.failure = replace(error, never_ran=True)
        finally:
            self._client = None
            self._is_settled.set()
