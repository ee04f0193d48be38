"""A pool of Postgres connections that survives a silent network, a frozen peer and a failover."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeAlias, cast

import asyncpg

from helix_temporal.stores.backends.postgres.address import CONNECT_TIMEOUT, Address, Connection

PooledConnection: TypeAlias = "asyncpg.pool.PoolConnectionProxy[Any]"

COMMAND_TIMEOUT = 60.0
"""Seconds allowed for a statement, and for the wait for a free connection."""
CANCEL_TIMEOUT = 1.0
"""Seconds for the server to confirm a cancelled statement. asyncpg would wait the full timeout."""
IDLE_TIMEOUT = 30.0
"""Seconds for which a silent process's transaction keeps its locks. The default is for ever."""


class Pool:
    """Wraps asyncpg's pool, and replaces its connections after a timeout or a failover."""

    def __init__(self, connections: "asyncpg.Pool[Any]", set_up: str) -> None:
        self._connections = connections
        self._set_up = set_up
        """SQL that every transaction must begin with, if any."""

    @classmethod
    async def open(cls, address: Address, size: int, *, pooled: bool) -> Self:
        """Open a pool. `pooled` says that a transaction pooler stands in front of the server.

        The next transaction may then reach another server process, so a connection can keep
        neither prepared statements nor a search path.
        """

        async def connect(*_: object, **__: object) -> Connection:
            async with asyncio.timeout(COMMAND_TIMEOUT):  # The URL may give it no limit.
                return await address.connect(
                    with_search_path=not pooled,
                    command_timeout=COMMAND_TIMEOUT,
                    statement_cache_size=0 if pooled else 100,
                )

        connections = await asyncpg.create_pool(
            connect=connect, min_size=1, max_size=size, reset=_nothing_to_reset
        )
        return cls(connections, address.set_search_path if pooled else "")

    async def close(self) -> None:
        """Close every connection."""
        try:
            await asyncio.wait_for(self._connections.close(), CONNECT_TIMEOUT)
        except TimeoutError:
            self._connections.terminate()

    async def fetch(self, sql: str, *values: object) -> list[Any]:
        """Run one statement, with no retry."""
        if self._set_up:
            async with self.transaction() as connection:
                return await connection.fetch(sql, *values)
        connection = await self._acquire()
        try:
            rows = await connection.fetch(sql, *values)
        except BaseException as error:
            await self._release_after(error, connection)
            raise
        await _release(connection)
        return rows

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[PooledConnection]:
        """A transaction that commits when the block ends, unless it has rolled back or raises."""
        connection = await self._acquire()
        try:
            idle = f"idle_in_transaction_session_timeout = {IDLE_TIMEOUT * 1000:.0f}"
            await connection.execute(f"BEGIN; SET LOCAL {idle}; {self._set_up}")
            yield connection
            if connection.is_in_transaction():
                await connection.execute("COMMIT")
        except BaseException as error:
            # Disconnecting rolls back too, and needs no reply from a server that may be gone.
            with suppress(asyncpg.InterfaceError):  # It is already disconnected.
                connection.terminate()
            await self._release_after(error, connection)
            raise
        await _release(connection)

    async def _acquire(self) -> PooledConnection:
        if not cast(Any, self._connections)._queue.empty():  # One is free, so it needs no timer.
            return await self._connections.acquire()
        async with asyncio.timeout(COMMAND_TIMEOUT):
            return await self._connections.acquire()

    async def _release_after(self, error: BaseException, connection: PooledConnection) -> None:
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError | TimeoutError):
            # After a failover, only new connections reach the new primary.
            await self._connections.expire_connections()
        with suppress(TimeoutError):  # asyncpg then drops the connection.
            await self._connections.release(connection, timeout=CANCEL_TIMEOUT)


async def _release(connection: Any) -> None:
    """Give back a connection whose last statement has succeeded.

    asyncpg's own `release` does this in a new task and under a timer, in case it must wait for a
    cancellation.
    """
    if connection._con:  # Else it has been disconnected since, which released it.
        with suppress(TimeoutError):
            await connection._holder.release(None)


async def _nothing_to_reset(connection: object) -> None:
    """Skip asyncpg's reset and its round trip: none of our statements leaves session state."""
