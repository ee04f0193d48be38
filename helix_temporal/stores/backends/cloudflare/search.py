"""The search index of a store on Cloudflare, which the Worker keeps beside the listing."""

from base64 import b64decode
from collections.abc import Sequence

from helix_temporal.stores.backend import Query
from helix_temporal.stores.backends.cloudflare.operations import Operations, Row, batched
from helix_temporal.stores.search_index import Document, Entry, Match, SearchIndex

BATCH = 200
TERMS_PER_REQUEST = 500_000


def records_collection(kind: str) -> str:
    """The collection of items that holds a session's records of one kind."""
    return f"records/{kind}"


class CloudflareSearchIndex(SearchIndex):
    """A session's document is removed with its row in the listing."""

    def __init__(self, operations: Operations) -> None:
        self._operations = operations

    async def stale(self) -> tuple[list[str], bool]:
        rows = await self._operations.call("list_stale", limit=BATCH)
        return [row["key"] for row in rows], len(rows) == BATCH

    async def read(self, keys: Sequence[str]) -> list[Entry]:
        rows: list[Row] = []
        for unread in batched(keys):
            while unread and (page := await self._operations.call("read_documents", keys=unread)):
                rows += page
                unread = [key for key in unread if page[-1]["has_more"] and key > page[-1]["key"]]
        return [
            Entry(row["key"], row["position"], stored, _document_in(row))
            for row, stored in await self._operations.with_stored(rows)
        ]

    async def write(self, entries: Sequence[Entry]) -> None:
        documents, terms = [], 0
        for entry in entries:
            documents.append(_row_of(entry))
            terms += len(entry.document.terms)
            if terms >= TERMS_PER_REQUEST or entry is entries[-1]:
                await self._operations.call("write_documents", documents=documents)
                documents, terms = [], 0

    async def find(self, query: Query, match: Match) -> list[bytes]:
        wanted = {"tags": [*match.tags], "words": [*match.words], "fragment": match.fragment}
        return await self._operations.list_sessions("find", query, match=wanted)

    async def get_record_of_each(
        self, keys: Sequence[str], kind: str, name: str
    ) -> dict[str, bytes]:
        item = records_collection(kind), name
        return {
            key: b64decode(data)
            for batch in batched(keys)
            for key, data in await self._operations.call("read_item_of_each", keys=batch, item=item)
        }


def _document_in(row: Row) -> Document:
    if row["sequence"] is None:
        return Document()
    return Document(row["sequence"], row["covered"], row["label"], frozenset(row["terms"].split()))


def _row_of(entry: Entry) -> Row:
    return {
        "key": entry.key,
        "position": entry.position,
        "revision": entry.stored.revision,
        "sequence": entry.document.sequence,
        "label": entry.document.label,
        "covered": entry.document.rows,
        "terms": " ".join(entry.document.terms),
    }
