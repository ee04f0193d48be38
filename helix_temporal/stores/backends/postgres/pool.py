"""Connections to Postgres that outlast a silent network, a frozen peer and a failover."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeAlias

import asyncpg

from helix_temporal.stores.backends.postgres.listener import CONNECT_TIMEOUT

Lent: TypeAlias = "asyncpg.pool.PoolConnectionProxy[Any]"

COMMAND_TIMEOUT = 60.0
"""For a statement, and for the wait for a free connection."""
CANCEL_TIMEOUT = 1.0
"""For the server to confirm that it gave up a statement. asyncpg would wait `COMMAND_TIMEOUT`."""
IDLE_TIMEOUT = 30.0
"""How long a transaction keeps its locks after its process went silent. By default, for ever."""


class Pool:
    """Lends connections, and replaces those that can't be trusted."""

    def __init__(self, connections: "asyncpg.Pool[Any]") -> None:
        self._connections = connections

    @classmethod
    async def open(cls, url: str, size: int, *, pooled: bool) -> Self:
        """With `pooled`, a transaction pooler stands in front of the server."""
        connections = await asyncpg.create_pool(
            url,
            min_size=1,
            max_size=size,
            timeout=CONNECT_TIMEOUT,
            command_timeout=COMMAND_TIMEOUT,
            # Behind a pooler the next statement may reach another server process.
            statement_cache_size=0 if pooled else 100,
            reset=_nothing_to_reset,
        )
        return cls(connections)

    async def close(self) -> None:
        """Drop every connection."""
        try:
            await asyncio.wait_for(self._connections.close(), CONNECT_TIMEOUT)
        except TimeoutError:
            self._connections.terminate()

    async def fetch(self, sql: str, *values: object) -> list[Any]:
        """Run one statement, once."""
        async with self._lend() as connection:
            return await connection.fetch(sql, *values)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Lent]:
        """Commits at the end, unless the block has rolled back or raises."""
        async with self._lend() as connection:
            try:
                idle = f"idle_in_transaction_session_timeout = {IDLE_TIMEOUT * 1000:.0f}"
                await connection.execute(f"BEGIN; SET LOCAL {idle}")
                yield connection
                if connection.is_in_transaction():
                    await connection.execute("COMMIT")
            except BaseException:
                # Hanging up rolls back too, and needs no answer from a server that may be gone.
                with suppress(asyncpg.InterfaceError):  # It has hung up first.
                    connection.terminate()
                raise

    @asynccontextmanager
    async def _lend(self) -> AsyncIterator[Lent]:
        async with asyncio.timeout(COMMAND_TIMEOUT):
            connection = await self._connections.acquire()
        try:
            yield connection
        except (asyncpg.ReadOnlySQLTransactionError, TimeoutError):
            # After a failover the address leads to another server, but only for new connections.
            await self._connections.expire_connections()
            raise
        finally:
            with suppress(TimeoutError):  # The connection has then been dropped.
                await self._connections.release(connection, timeout=CANCEL_TIMEOUT)


async def _nothing_to_reset(connection: object) -> None:
    """No statement leaves session state behind, so spare the round trip that would clear it."""
