"""Inserts the deltas of many streams in one statement, so that commits don't queue behind them."""

import asyncio

from helix_temporal.stores.backends.postgres.pool import Pool

PATIENCE = 0.1
"""Seconds for which a batch waits for the one before it, whose connection may have gone silent."""

_INSERT = """
    INSERT INTO helix_deltas (key, attempt, position, data)
    SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bytea[])
    ON CONFLICT DO NOTHING
"""


class DeltaBatches:
    """Deltas that arrive while a batch is being inserted form the next one."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._rows: list[tuple[str, int, int, bytes]] = []
        self._latest: asyncio.Task[None] | None = None
        """The task that inserts `_rows`, if there are any."""

    async def append(self, key: str, attempt: int, start: int, items: list[bytes]) -> None:
        """Returns once the items are stored, and raises if their batch fails."""
        if not items:
            return
        is_first = not self._rows
        # Before the task is made, since a loop with an eager task factory runs it at once.
        self._rows += [(key, attempt, at, data) for at, data in enumerate(items, start)]
        if is_first or not self._latest:
            self._latest = asyncio.create_task(self._insert(after=self._latest))
            # Asyncio would log a failure whose callers have all been cancelled.
            self._latest.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._latest)

    async def _insert(self, after: asyncio.Task[None] | None) -> None:
        if after and not after.done():
            await asyncio.wait([after], timeout=PATIENCE)
        rows, self._rows = self._rows, []
        await self._pool.fetch(_INSERT, *zip(*rows, strict=True))
