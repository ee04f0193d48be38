"""Contract tests for the indexes: session listings, and the sessions that are due."""

from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

import pytest

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores import Backend, Query, SessionStore, keys
from helix_temporal.testing.contract.fixtures import Fixtures
from helix_temporal.testing.contract.scenarios import end_run, put, said, set_clock, start_run

_NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


async def _ids(store: SessionStore, **filters: Any) -> list[str]:
    return [session.id for session in await store.list_sessions(**filters)]


class ListingContract(Fixtures):
    """The indexes follow each commit."""

    async def test_positions_sort_byte_by_byte_and_a_querys_bounds_are_exclusive(
        self, backend: Backend
    ) -> None:
        await backend.commit([put(f"t:{name}", updated_at=n) for n, name in enumerate("aB_")])

        assert await backend.list_sessions(Query(limit=2)) == [b"t:a@1", b"t:_@1"]
        assert await backend.list_sessions(Query(limit=9, before="t:_")) == [b"t:B@1"]
        assert await backend.list_sessions(Query(limit=9, updated_before=1)) == [b"t:a@1"]

    async def test_an_apps_due_sessions_are_listed_longest_due_first(
        self, backend: Backend
    ) -> None:
        now = keys.microseconds(_NOON)
        due = {"t:a": now, "t:b": now - 1, "t:c": now + 1, "t:d": None}
        await backend.commit([put(key, due_at=due_at) for key, due_at in due.items()])
        await backend.commit([put("t:e", app="other", due_at=0)])

        assert await backend.list_due("app", now, 9) == [b"t:b@1", b"t:a@1"]
        assert await backend.list_due("app", now, 1) == [b"t:b@1"]

        await backend.commit([put("t:a", "1", "2", due_at=now + 2), put("t:b", "1", "2")])
        assert await backend.list_due("app", now + 1, 9) == [b"t:c@1"]

    async def test_a_session_is_due_from_its_start_until_its_run_ends(
        self, store: SessionStore, backend: Backend
    ) -> None:
        later = keys.microseconds(store.transactor.clock() + timedelta(hours=1))
        await start_run(store)
        assert len(await backend.list_due("default", later, 9)) == 1

        await end_run(store)

        assert await backend.list_due("default", later, 9) == []

    async def test_listings_are_newest_first_filtered_and_up_to_date(
        self, store: SessionStore
    ) -> None:
        ticks = count()
        store.transactor.clock = lambda: _NOON + timedelta(microseconds=next(ticks))
        await store.create_session("a", "agent")
        await store.create_session("b", "other")
        await store.create_session("c", "agent", app="shop")
        await start_run(store, "a")
        await store.append_messages("b", said(1, 2))

        assert await _ids(store, limit=10**30) == ["c", "b", "a"]
        assert await _ids(store, agent="agent") == ["c", "a"]
        assert await _ids(store, app="default") == ["b", "a"]
        assert await _ids(store, status="active") == ["a"]
        assert await _ids(store, status="completed", app="default", limit=1) == ["b"]
        assert await _ids(store, agent="nobody") == []
        assert [each.message_count for each in await store.list_sessions()] == [0, 2, 1]

    async def test_pages_miss_and_repeat_nothing_while_sessions_come_and_change(
        self, store: SessionStore
    ) -> None:
        set_clock(store, _NOON)
        for session_id in "abcdefg":
            await store.create_session(session_id, "agent")
        set_clock(store, _NOON, seconds=1)
        seen: list[str] = []
        after = None

        while page := await store.list_sessions(limit=3, after=after):
            seen += [session.id for session in page]
            after = page[-1].cursor
            await store.create_session(f"new after {after}", "agent")
            await store.append_messages("d", said("changed"))

        assert sorted(seen) == list("abcdefg")

    async def test_a_listing_that_makes_no_sense_is_refused(self, store: SessionStore) -> None:
        for filters in {"limit": 0}, {"limit": "1"}, {"status": "busy"}, {"after": "my-session"}:
            with pytest.raises(InvalidInputError):
                await _ids(store, **filters)
