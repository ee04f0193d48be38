"""Reads the live history, whole or not at all."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from helix_temporal.core.errors import (
    HistoryIncompleteError,
    InvalidStoredStateError,
    StoreUnavailableError,
)
from helix_temporal.core.messages import Message
from helix_temporal.core.serialization import decode
from helix_temporal.core.session import blob_refs, ranges
from helix_temporal.core.session.ranges import Ranges
from helix_temporal.core.session.records import Log, Row, SessionRecord
from helix_temporal.stores import keys
from helix_temporal.stores.reader import map_backend_errors
from helix_temporal.stores.transactor import Transactor

PAGE = 500
"""Rows read and parsed at a time, between which the event loop gets its turn."""

CACHE_BYTES = 128 * 1024 * 1024
CACHED_SESSIONS = 1024
PARSED_ROW_OVERHEAD = 1200


@dataclass
class _Prefix:
    """The messages at `rows`, parsed. Rows are immutable, so only a loss makes this stale."""

    rows: Ranges = ()
    messages: list[Message] = field(default_factory=list)
    size: int = 0


def _weight(message: Message) -> int:
    text = sum(len(part.text) for part in message.parts)
    return PARSED_ROW_OVERHEAD + text + sum(part.size for part in message.attachments)


class History:
    """Remembers each session's last load, so that the next step reads only the new rows."""

    def __init__(self, transactor: Transactor) -> None:
        self._transactor = transactor
        self._cache: OrderedDict[str, _Prefix] = OrderedDict()
        self._cached_bytes = 0

    async def load(self, session: SessionRecord) -> list[Message]:
        """Every live message, with no previews."""
        rows = session.head.rows
        known = self._cache.pop(session.incarnation, None) or _Prefix()
        self._cached_bytes -= known.size
        if ranges.cut(rows, 0, len(known.messages)) != known.rows:
            known = _Prefix()
        # A failover can lose rows, whose positions others then take. So the last is read again.
        last = known.messages[-1:]
        tail = await self.read(session, len(known.messages) - len(last))
        if tail[: len(last)] == last:
            del tail[: len(last)]
        else:
            known, tail = _Prefix(), await self.read(session)
        size = sum(map(_weight, tail))
        messages = known.messages + tail
        self._remember(session.incarnation, _Prefix(rows, messages, known.size + size))
        return list(messages)

    async def read(
        self, session: SessionRecord, first: int = 0, last: int | None = None, *, whole: bool = True
    ) -> list[Message]:
        """The live messages `[first:last]`, straight from the store."""
        wanted = ranges.cut(session.head.rows, first, last)
        messages: list[Message] = []
        found, cause = 0, ""
        try:
            for start, stop in wanted:
                for low in range(start, stop, PAGE):
                    high = min(low + PAGE, stop)
                    page, problem = await self._read_page(session, low, high, whole)
                    messages += page
                    found += len(page)
                    cause = cause or problem
        except StoreUnavailableError as error:
            raise HistoryIncompleteError(
                f"The history of session {session.id!r} could not be read. {error}", retryable=True
            ) from None
        if cause:
            count = session.head.message_count
            raise HistoryIncompleteError(
                f"Session {session.id!r} counts {count} messages, but the store gave "
                f"{count - ranges.count(wanted) + found}: {cause}. Restore the store from a "
                "backup, or go back to a checkpoint before the damage."
            )
        return messages

    async def _read_page(
        self, session: SessionRecord, start: int, stop: int, whole: bool
    ) -> tuple[list[Message], str]:
        """The rows that are sound, and what is wrong if those aren't the rows asked for."""
        key = keys.session_key(session.id)
        rows, problem = [], ""
        for data in await map_backend_errors(
            self._transactor.backend.read_log(key, Log.ROWS, start, stop)
        ):
            try:
                rows.append(decode(Row, data))
            except (ValueError, TypeError):
                problem = "a row doesn't parse, so it was probably overwritten outside Helix"
        if not problem and [row.position for row in rows] != list(range(start, stop)):
            problem = (
                "rows are missing, probably deleted or evicted outside Helix, or cut off by a cap"
                if len(rows) < stop - start
                else "rows are repeated or out of place, probably written outside Helix"
            )
        messages = [row.message for row in rows]
        if len(rows) == PAGE:
            await asyncio.sleep(0)
        if not whole:
            return messages, problem
        try:
            digests = [digest for message in messages for digest in blob_refs.digests(message)]
            blobs = await self._transactor.blobs(session.id, digests)
        except InvalidStoredStateError:
            problem = "a large part is missing or damaged, probably outside Helix"
            return [message for message in messages if not blob_refs.digests(message)], problem
        return [blob_refs.restore(message, blobs) for message in messages], problem

    def _remember(self, incarnation: str, prefix: _Prefix) -> None:
        if rival := self._cache.pop(incarnation, None):
            self._cached_bytes -= rival.size
        if prefix.size > CACHE_BYTES:
            return
        self._cache[incarnation] = prefix
        self._cached_bytes += prefix.size
        while self._cached_bytes > CACHE_BYTES or len(self._cache) > CACHED_SESSIONS:
            self._cached_bytes -= self._cache.popitem(last=False)[1].size
