"""The backend for D1 and for Durable Objects. The Worker does the same operations on either.

It stores a session as a revision, a record, and named items in collections. Here, logs and side
records become items, and a value becomes a session that is not listed.
"""

from collections.abc import Sequence
from hashlib import sha256

from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.core.errors import ErrorCode, HelixError, StoreUnavailableError
from helix_temporal.stores.backend import Delete, Put, Query, Stored
from helix_temporal.stores.backends.cloudflare.operations import (
    NAMES,
    Operations,
    Row,
    batched,
    time_to_text,
    to_text,
)
from helix_temporal.stores.backends.cloudflare.search import (
    CloudflareSearchIndex,
    records_collection,
)
from helix_temporal.stores.backends.cloudflare.stream import CloudflareStream
from helix_temporal.stores.backends.health_checks import HealthReport
from helix_temporal.stores.migrations import refuse_newer

FORMAT = 1
"""How many migrations the Worker of this release has."""

_POSITION_DIGITS = 16


class CloudflareBackend(CloudflareStream):
    """The store at a URL that begins with `d1+` or `do+`."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._url = url
        self._group = url.partition("+")[0]
        self._operations = Operations(self._client, self._group)
        self.search_index = CloudflareSearchIndex(self._operations)

    async def open(self) -> None:
        try:
            health = await self._check_format(self._client)
            refuse_newer(f"The store at {self._client.address}", health.found, FORMAT)
            if health.found < FORMAT:
                await self._operations.call("migrate")
            await super().open()
        except BaseException:
            await self._client.close()
            raise

    async def check_health(self) -> HealthReport:
        client = WorkerClient(self._url)
        try:
            return await self._check_format(client)
        finally:
            await client.close()

    async def _check_format(self, client: WorkerClient) -> HealthReport:
        """Raises unless the Worker writes the same format as this release."""
        formats = await client.call(f"{self._group}/format")
        worker = f"The Worker at {client.address}"
        if not isinstance(formats, dict) or "known" not in formats:
            raise StoreUnavailableError(f"{worker} was not reached: something else answered.")
        refuse_newer(worker, formats["known"], FORMAT)
        if formats["known"] < FORMAT:
            raise HelixError(
                f"{worker} writes format {formats['known']}, and this release of Helix needs "
                f"{FORMAT}. Deploy the Worker of this release.",
                ErrorCode.STATE_SCHEMA_MISMATCH,
            )
        return HealthReport(formats["found"], FORMAT)

    async def now(self) -> float:
        """The Worker's time, in seconds since the epoch."""
        return float(await self._client.call("worker/now"))

    async def load(self, key: str) -> Stored | None:
        return await self._operations.load(key)

    async def commit(self, writes: Sequence[Put | Delete]) -> bool:
        return await self._commit(*map(_encoded, writes))

    async def read_log(self, key: str, log: str, start: int, stop: int) -> list[bytes]:
        entries = await self._operations.read_items(
            key, _log_collection(log), start=_name_of(start), stop=_name_of(stop)
        )
        return list(entries.values())

    async def get_records(self, key: str, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for batch in batched(names, NAMES):
            found |= await self._operations.read_items(key, records_collection(kind), names=batch)
        return found

    async def list_records(self, key: str, kind: str) -> dict[str, bytes]:
        return await self._operations.read_items(key, records_collection(kind))

    async def list_sessions(self, query: Query) -> list[bytes]:
        return await self._operations.list_sessions("list_sessions", query)

    async def list_due(self, app: str, now: int, limit: int) -> list[bytes]:
        return await self._operations.list_due(app, now, limit)

    async def revisions(self, keys: Sequence[str]) -> dict[str, str]:
        """The revision of each of these sessions that exists."""
        return {
            row["key"]: row["revision"]
            for batch in batched(keys)
            for row in await self._operations.call("revisions", keys=batch)
        }

    async def next_due(self, app: str) -> int | None:
        """The earliest `due_at` of an app's sessions."""
        return (await self.next_due_of_each([app]))[0]

    async def next_due_of_each(self, apps: Sequence[str]) -> list[int | None]:
        """`next_due` for several apps."""
        times = {
            row["app"]: int(row["due"])
            for batch in batched(apps)
            for row in await self._operations.call("next_due", apps=batch)
            if row["due"] is not None
        }
        return [times.get(app) for app in apps]

    async def get_value(self, name: str) -> bytes | None:
        stored = await self.load(_value_key(name))
        return stored.record if stored else None

    async def swap_value(self, name: str, expected: bytes | None, value: bytes | None) -> bool:
        # A value's revision is its digest, so that comparing revisions compares values.
        put: Row | None = None
        if value is not None:
            put = {"revision": _digest(value), "record": to_text(value), "index": None, "items": []}
        revision = None if expected is None else _digest(expected)
        return await self._commit({"key": _value_key(name), "expected": revision, "put": put})

    async def _commit(self, *writes: Row) -> bool:
        return bool(await self._operations.call("commit", writes=writes))


def _encoded(write: Put | Delete) -> Row:
    if isinstance(write, Delete):
        return {"key": write.key, "expected": write.expected, "put": None}
    items = {
        **{(_log_collection(log), _name_of(at)): data for log, at, data in write.entries},
        **{(records_collection(kind), name): data for kind, name, data in write.records},
    }
    put = {
        "revision": write.stored.revision,
        "record": to_text(write.stored.record),
        "index": {
            **vars(write.index),
            "updated_at": time_to_text(write.index.updated_at),
            "due_at": time_to_text(write.index.due_at),
        },
        "items": [(*item, None if data is None else to_text(data)) for item, data in items.items()],
    }
    return {"key": write.key, "expected": write.expected, "put": put}


def _log_collection(log: str) -> str:
    return f"logs/{log}"


def _name_of(position: int) -> str:
    """The name of a log's entry. Names sort as their positions do."""
    return f"{min(max(position, 0), 10**_POSITION_DIGITS - 1):0{_POSITION_DIGITS}d}"


def _value_key(name: str) -> str:
    """No tree's id begins like this."""
    return f"=value.{name}"


def _digest(value: bytes) -> str:
    return sha256(value).hexdigest()
