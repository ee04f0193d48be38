"""Calls a store's operations in the Worker, and puts together what comes in pages."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.stores.backend import Query, Stored

Row: TypeAlias = dict[str, Any]

ROWS = 250
"""The most rows that one request lists, or keys that it names."""
NAMES = 2000
"""The most items that one request names."""


def to_text(data: bytes) -> str:
    """Bytes as the Worker takes and stores them."""
    return b64encode(data).decode()


def time_to_text(microseconds: int | None) -> str | None:
    """A time as the Worker takes it. As a number, JavaScript would round a distant one."""
    return None if microseconds is None else str(microseconds)


def batched(names: Iterable[str], size: int = ROWS) -> Iterator[list[str]]:
    """The distinct names in order, `size` at a time."""
    ordered = sorted(set(names))
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


class Operations:
    """Those of the group `d1` or `do`, which take and give the same."""

    def __init__(self, client: WorkerClient, group: str) -> None:
        self._client = client
        self._group = group

    async def call(self, name: str, **args: object) -> Any:
        """Run one operation, once."""
        return await self._client.call(f"{self._group}/{name}", args)

    async def load(self, key: str) -> Stored | None:
        """A session's record."""
        found = await self.call("load", key=key)
        return _stored(found) if found else None

    async def read_items(
        self,
        key: str,
        collection: str,
        *,
        start: str = "",
        stop: str | None = None,
        names: Sequence[str] | None = None,
    ) -> dict[str, bytes]:
        """The items with `start <= name < stop`, or only those in `names`, in order of name."""
        items: dict[str, bytes] = {}
        while True:
            page = await self.call(
                "read_items", key=key, collection=collection, start=start, stop=stop, names=names
            )
            items |= {name: b64decode(data) for name, data in page["items"]}
            if not page["has_more"]:
                return items
            start = page["items"][-1][0] + " "  # The very next name, in printable ASCII.

    async def list_sessions(self, operation: str, query: Query, **more: object) -> list[bytes]:
        """The records that an operation lists for a query."""
        args: dict[str, object] = {
            **vars(query),
            "updated_before": time_to_text(query.updated_before),
            "updated_since": time_to_text(query.updated_since),
            **more,
        }
        records: list[bytes] = []
        while (limit := min(query.limit - len(records), ROWS)) > 0:
            rows = await self.call(operation, **args | {"limit": limit})
            records += [stored.record for _, stored in await self.with_stored(rows)]
            if len(rows) < limit:
                break
            args["before"] = rows[-1]["position"]
        return records

    async def list_due(self, app: str, now: int, most: int) -> list[bytes]:
        """The records of an app's due sessions, the longest due first."""
        records: list[bytes] = []
        after = [time_to_text(-(2**62)), ""]
        while (limit := min(most - len(records), ROWS)) > 0:
            rows = await self.call("list_due", app=app, now=str(now), after=after, limit=limit)
            records += [stored.record for _, stored in await self.with_stored(rows)]
            if len(rows) < limit:
                break
            after = [rows[-1]["due"], rows[-1]["key"]]
        return records

    async def with_stored(self, rows: Sequence[Row]) -> list[tuple[Row, Stored]]:
        """Rows of the listing, each with its session's record.

        A long record has no copy in its row, and is loaded. If it is gone by then, so is the row.
        """
        uncopied = [row["key"] for row in rows if row["record"] is None]
        loaded = dict(zip(uncopied, await asyncio.gather(*map(self.load, uncopied)), strict=True))
        found = (
            (row, loaded[row["key"]] if row["key"] in loaded else _stored(row)) for row in rows
        )
        return [(row, stored) for row, stored in found if stored]


def _stored(row: Row) -> Stored:
    return Stored(row["revision"], b64decode(row["record"]))
