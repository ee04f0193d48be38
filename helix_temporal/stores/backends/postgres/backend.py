"""The Postgres backend: the SQL of each operation."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import replace
from functools import cache
from itertools import chain, count
from typing import Any, Literal

from helix_temporal.stores import migrations
from helix_temporal.stores.backend import DELTA_RETENTION, Delete, Put
from helix_temporal.stores.backends.health_checks import Finding, HealthReport
from helix_temporal.stores.backends.postgres.address import Address, Connection
from helix_temporal.stores.backends.postgres.delta_batches import DeltaBatches
from helix_temporal.stores.backends.postgres.listener import CHANNEL, Listener
from helix_temporal.stores.backends.postgres.pool import Pool
from helix_temporal.stores.backends.postgres.schema import (
    applied,
    migrate,
    warn_of_tables_in_public,
)
from helix_temporal.stores.backends.postgres.search import PostgresSearchIndex
from helix_temporal.stores.backends.sql import SqlBackend
from helix_temporal.stores.watchers import WakeSender

NOTIFY_INTERVAL = 0.015
"""Seconds between a busy process's notifications, as between a reply's batches of deltas."""
STATEMENT_BYTES = 8 * 1024 * 1024
"""A larger write is split: Postgres refuses a 1 GiB message, and copies each one many times."""
FEW_ROWS = 4
"""So many rows go as parameters of their own, which is quicker than arrays. More would not fit in
the cache of prepared statements, where each number of rows is another statement."""

_LOST_COMMITS = "a crash can lose the latest commits, and a tool may then run twice"
_POOLED = (
    "Postgres is behind one, which works. Statements are not cached and LISTEN is not used, so "
    "readers poll four times a second unless HELIX_STREAM names a Redis."
)

# A write is one statement, so one round trip. Its first part checks the revision and takes the
# session's row lock; the other parts write only if that part returned the row.
_CREATE = """
    INSERT INTO helix_sessions SELECT $1, $3, $5, $6, $7, $8, $9, $10, $11, $4
    WHERE $2::text IS NULL ON CONFLICT DO NOTHING RETURNING key
"""
_UPDATE = """
    UPDATE helix_sessions SET revision = $3, record = $4, app = $5, agent = $6, status = $7,
        position = $8, updated_at = $9, due_at = $10, owner = $11
    WHERE key = $1 AND revision = $2 RETURNING key
"""
_ENTRIES = """
    INSERT INTO helix_entries SELECT key, e.* FROM won, {} e
    ON CONFLICT (key, log, position) DO UPDATE SET data = excluded.data
"""
_RECORDS = """
    INSERT INTO helix_records SELECT key, r.* FROM won, {} r
    ON CONFLICT (key, kind, name) DO UPDATE SET data = excluded.data
"""
_REMOVALS = """
    DELETE FROM helix_records r USING won, {} g (kind, name)
    WHERE (r.key, r.kind, r.name) = (won.key, g.kind, g.name)
"""
_DELETE = """
    WITH won AS (DELETE FROM helix_sessions WHERE key = $1 AND revision = $2 RETURNING key),
    entries AS (DELETE FROM helix_entries WHERE key = (SELECT key FROM won)),
    records AS (DELETE FROM helix_records WHERE key = (SELECT key FROM won))
    SELECT key FROM won
"""
_GET_RECORD = "SELECT name, data FROM helix_records WHERE key = $1 AND kind = $2 AND name = $3"
# This probes the index once for each name. With `name = any($3)`, a plan made while the table
# looked small compares every record of the session with every name.
_GET_RECORDS = """
    SELECT wanted, (SELECT data FROM helix_records WHERE key = $1 AND kind = $2 AND name = wanted)
    FROM unnest($3::text[]) wanted
"""
# The default, pglz, makes a large write of text three times as slow. Not every build has lz4.
_COMPRESS_QUICKLY = """
    SELECT set_config(name, 'lz4', true) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = any(enumvals)
"""


class PostgresBackend(SqlBackend):
    """Keeps its tables, all named `helix_*`, in the schema that the URL chooses."""

    def __init__(self, url: str, *, max_connections: int = 10) -> None:
        self._address = Address(url)
        self._max_connections = self._address.max_connections or max_connections
        self.search_index = PostgresSearchIndex(self._fetch)

    async def open(self) -> None:
        async with self._connection() as first:
            self.pooled = self._address.says_pooled or await _is_pooled(first)
            if self.pooled:
                await warn_of_tables_in_public(first)
            await migrate(first)
        self._pool = await Pool.open(self._address, self._max_connections, pooled=self.pooled)
        self._deltas = DeltaBatches(self._pool)
        self._wake_sender = WakeSender(self._notify, NOTIFY_INTERVAL)
        self._listener = Listener(self._address, polls=self.pooled)

    async def close(self) -> None:
        await self._wake_sender.close()
        await self._listener.close()
        await self._pool.close()

    async def check_health(self) -> HealthReport:
        async with self._connection() as connection:
            fsync = await connection.fetchval("SHOW fsync")
            commit = await connection.fetchval("SHOW synchronous_commit")
            findings = (
                _unless_off("fsync", fsync, "failed", "a power cut can corrupt the database"),
                _unless_off("synchronous_commit", commit, "warning", _LOST_COMMITS),
                Finding("pooler", "warning", _POOLED)
                if self._address.says_pooled or await _is_pooled(connection)
                else Finding("pooler", "ok", "none"),
            )
            found = await applied(connection, "helix_migrations")
            added = await applied(connection, "helix_additions")
            lacks = added < len(migrations.additions("postgres"))
            return HealthReport(found, len(migrations.scripts("postgres")), findings, lacks)

    async def commit(self, writes: Sequence[Put | Delete]) -> bool:
        # Locks are taken in one order everywhere, so commits can't deadlock.
        in_order = sorted(writes, key=lambda write: write.key)
        pieces = [piece for write in in_order for piece in _split_write(write)]
        if len(pieces) == 1:
            return bool(await self._pool.fetch(*_statement(pieces[0])))
        async with self._pool.transaction() as connection:
            if len(pieces) > len(writes):
                await connection.execute(_COMPRESS_QUICKLY)
            for piece in pieces:
                if not await connection.fetch(*_statement(piece)):
                    await connection.execute("ROLLBACK")
                    return False
        return True

    async def revisions(self, keys: Sequence[str]) -> dict[str, str]:
        """The revision of each of these sessions that exists."""
        sql = "SELECT key, revision FROM helix_sessions WHERE key = any($1::text[])"
        return dict(await self._fetch(sql, keys))

    async def get_records(self, key: str, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        sql, wanted = (_GET_RECORD, names[0]) if len(names) == 1 else (_GET_RECORDS, names)
        rows = await self._pool.fetch(sql, key, kind, wanted)
        return {name: data for name, data in rows if data is not None}

    async def swap_value(self, name: str, expected: bytes | None, value: bytes | None) -> bool:
        if expected is None and value is None:
            return await self.get_value(name) is None
        if expected is None:
            sql = "INSERT INTO helix_values VALUES ($1, $2) ON CONFLICT DO NOTHING"
        elif value is None:
            sql = "DELETE FROM helix_values WHERE name = $1 AND data = $2"
        else:
            sql = "UPDATE helix_values SET data = $3 WHERE name = $1 AND data = $2"
        given = [data for data in (expected, value) if data is not None]
        return bool(await self._column(f"{sql} RETURNING name", name, *given))

    async def now(self) -> float:
        """The server's time, in seconds since the epoch."""
        [[seconds]] = await self._pool.fetch("SELECT extract(epoch FROM clock_timestamp())::float8")
        return float(seconds)

    async def wake(self, topic: str) -> None:
        self._listener.watchers.wake(topic)
        self._wake_sender.send(topic)

    def watch(self, topic: str) -> AbstractContextManager[asyncio.Event]:
        return self._listener.watchers.watch(topic)

    def watch_exactly(self, topic: str) -> AbstractContextManager[asyncio.Event]:
        """`watch`, for the wake-ups that arrive. Behind a pooler, only this process's own do."""
        return self._listener.watchers.watch(topic, exactly=True)

    async def append_deltas(self, key: str, attempt: int, start: int, items: list[bytes]) -> None:
        await self._deltas.append(key, attempt, start, items)
        if self._is_sweep_due():
            await self._pool.fetch(
                "DELETE FROM helix_deltas WHERE (key, attempt) IN (SELECT key, attempt FROM"
                " helix_deltas GROUP BY 1, 2 HAVING max(written_at) < now() - $1 * interval '1s')",
                DELTA_RETENTION,
            )

    async def _notify(self, topics: set[str]) -> None:
        # Sent apart from the commit, where NOTIFY would hold a database-wide lock during the fsync.
        payloads = [f"{topic}\t{self._listener.sender_id}" for topic in topics]
        sql = "SELECT pg_notify($1, payload) FROM unnest($2::text[]) payload"
        await self._pool.fetch(sql, CHANNEL, payloads)

    async def _fetch(self, sql: str, *values: object) -> list[Any]:
        return await self._pool.fetch(sql, *values)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        """A connection of its own, in one transaction, which works with a pooler and without."""
        with self._address.explaining():
            connection = await self._address.connect(statement_cache_size=0)
            try:
                # This is the level that `migrate` needs.
                async with connection.transaction(isolation="read_committed"):
                    if sql := self._address.set_search_path:
                        await connection.execute(sql)
                    yield connection
            finally:
                await connection.close()


async def _is_pooled(connection: Connection) -> bool:
    # A pooler such as PgBouncer reports a made-up process id when a client connects.
    return bool(connection.get_server_pid() != await connection.fetchval("SELECT pg_backend_pid()"))


def _unless_off(name: str, value: str, status: Literal["warning", "failed"], risk: str) -> Finding:
    if value == "off":
        return Finding(name, status, f"off, so {risk}. Set {name} = on.")
    return Finding(name, "ok", value)


def _split_write(write: Put | Delete) -> Iterator[Put | Delete]:
    """Split `write` into consecutive writes, each of at most `STATEMENT_BYTES` or a single row."""
    if isinstance(write, Delete) or _size(write) <= STATEMENT_BYTES:
        yield write
        return
    expected, size = write.expected, 0
    entries: list[Any] = []
    records: list[Any] = []
    for is_entry, rows in ((True, write.entries), (False, write.records)):
        for row in rows:
            weight = len(row[2] or b"")
            if size and size + weight > STATEMENT_BYTES:
                yield replace(write, expected=expected, entries=entries, records=records)
                expected, size, entries, records = write.stored.revision, 0, [], []
            (entries if is_entry else records).append(row)
            size += weight
    yield replace(write, expected=expected, entries=entries, records=records)


def _size(write: Put) -> int:
    return sum([len(data) for _, _, data in (*write.entries, *write.records) if data])


def _statement(write: Put | Delete) -> tuple[Any, ...]:
    if isinstance(write, Delete):
        return _DELETE, write.key, write.expected
    sql = f"WITH won AS ({_CREATE if write.expected is None else _UPDATE})"
    values: list[object] = [write.key, write.expected, write.stored.revision, write.stored.record]
    values += vars(write.index).values()
    kept = [record for record in write.records if record[2] is not None]
    removed = [record[:2] for record in write.records if record[2] is None]
    parts: list[tuple[str, tuple[str, ...], Sequence[tuple[object, ...]]]] = [
        (_ENTRIES, ("text", "bigint", "bytea"), write.entries),
        (_RECORDS, ("text", "text", "bytea"), kept),
        (_REMOVALS, ("text", "text"), removed),
    ]
    for part, types, rows in parts:
        if rows:  # Even an empty part would cost time.
            few = len(rows) if len(rows) <= FEW_ROWS else None
            sql += _part(part, types, len(values) + 1, few)
            values += chain(*rows) if few else zip(*rows, strict=True)
    return f"{sql} SELECT key FROM won", *values


@cache
def _part(sql: str, types: tuple[str, ...], first: int, rows: int | None) -> str:
    """`sql` over so many rows, or else over an array a column. Parameters count from `first`."""
    numbers = count(first)

    def parameters(suffix: str = "") -> str:
        return ", ".join(f"${next(numbers)}::{kind}{suffix}" for kind in types)

    if rows:
        table = f"(VALUES {', '.join(f'({parameters()})' for _ in range(rows))})"
    else:
        table = f"unnest({parameters('[]')})"
    return f", part{first} AS ({sql.format(table)})"
