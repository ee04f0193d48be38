"""Contract tests for reading the history: all of it, or an error that says what is wrong."""

import pytest

from helix_temporal.core.errors import HistoryIncompleteError, InvalidInputError
from helix_temporal.core.serialization import encode
from helix_temporal.core.session.records import RecordKind, Row
from helix_temporal.stores import Backend, SessionStore
from helix_temporal.stores.queries.history import PAGE
from helix_temporal.testing.contract.faults import failing, intercept
from helix_temporal.testing.contract.fixtures import Fixtures
from helix_temporal.testing.contract.scenarios import contents, load_history, overwrite, said


async def _load_error(store: SessionStore) -> str:
    with pytest.raises(HistoryIncompleteError) as caught:
        await load_history(store)
    assert (caught.value.code, caught.value.retryable) == ("state_history_incomplete", False)
    return caught.value.message


class HistoryContract(Fixtures):
    """The model gets the whole history, or no call is made."""

    async def test_a_long_history_is_read_whole_or_by_any_page(self, store: SessionStore) -> None:
        messages = said(*range(2 * PAGE + 1))
        await store.create_session("s", "agent", messages=messages)

        assert await load_history(store) == messages
        assert await store.get_messages("s", offset=PAGE) == messages[PAGE:]
        for offset, limit in (0, 0), (3, 4), (1, PAGE + 1), (2 * PAGE, 9), (10**30, 10**30):
            page = await store.get_messages("s", offset=offset, limit=limit)
            assert page == messages[offset : offset + limit]
        with pytest.raises(InvalidInputError):
            await store.get_messages("s", offset=-1)

    async def test_counts_and_reads_are_live_after_a_truncate(self, store: SessionStore) -> None:
        await store.create_session("s", "agent", messages=said(*"abcd"))
        await load_history(store)
        await store.truncate_messages("s", 2)

        assert await store.append_messages("s", said(*"xyz")) == 5
        assert await store.count_messages("s") == 5
        assert (await store.list_sessions())[0].message_count == 5
        assert await load_history(store) == said(*"abxyz")
        assert await store.get_messages("s", offset=1, limit=2) == said(*"bx")

    async def test_the_next_load_reads_on_from_the_last_row(self, backend: Backend) -> None:
        reads = []

        async def read_log(key: str, log: str, start: int, stop: int) -> list[bytes]:
            reads.append((start, stop))
            return await backend.read_log(key, log, start, stop)

        store = intercept(backend, "read_log", read_log)
        await store.create_session("s", "agent", messages=said(*"abc"))
        (await load_history(store)).clear()
        await store.append_messages("s", said("d"))

        assert await load_history(store) == said(*"abcd")
        assert reads == [(0, 3), (2, 4)]

    async def test_rows_that_took_the_place_of_lost_ones_are_loaded(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent", messages=said(*"abc"))
        await load_history(store)
        rows = [encode(Row(position=n, message=m)) for n, m in enumerate(said(*"axy"))]

        await overwrite(store, entries=[("rows", n, row) for n, row in enumerate(rows)])

        assert await load_history(store) == said(*"axy")

    async def test_an_id_that_is_used_again_never_loads_its_old_rows(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent", messages=said("old"))
        await load_history(store)
        await store.delete_session("s")
        await store.create_session("s", "agent", messages=said("new"))

        assert await load_history(store) == said("new")

    async def test_too_few_or_too_many_rows_fail_with_both_counts_and_a_cause(
        self, store: SessionStore, backend: Backend
    ) -> None:
        await store.create_session("s", "agent", messages=said(*"abc"))
        a, b, c = (await contents(store))["rows"]
        rows: list[bytes] = []

        async def read_log(*_: object) -> list[bytes]:
            return rows

        for rows, cause in (
            ([], "missing"),
            ([a, c], "missing"),
            ([a, b, c, c], "repeated"),
            ([b, a, c], "out of place"),
        ):
            message = await _load_error(intercept(backend, "read_log", read_log))
            assert f"counts 3 messages, but the store gave {len(rows)}" in message
            assert cause in message

    async def test_a_row_that_does_not_parse_fails_with_both_counts(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent", messages=said(*"abc"))

        for damage in b"", b"\xff\xfe\x00", b"null", b'{"position":1}', b"[" * 100_000:
            await overwrite(store, entries=[("rows", 1, damage)])
            message = await _load_error(store)
            assert "counts 3 messages, but the store gave 2: a row doesn't parse" in message

    async def test_a_large_part_that_is_damaged_or_gone_fails_the_load(
        self, store: SessionStore
    ) -> None:
        await store.create_session("s", "agent", messages=said("a", "large" * 2000))
        [digest] = (await contents(store))[RecordKind.BLOB]

        for damage in b'{"text":"forged"}', None:
            await overwrite(store, records=[("blob", digest, damage)])
            assert "counts 2 messages, but the store gave 1" in await _load_error(store)

    async def test_a_store_error_while_loading_has_the_same_code_but_is_retryable(
        self, store: SessionStore, backend: Backend
    ) -> None:
        messages = said("large" * 2000)
        await store.create_session("s", "agent", messages=messages)

        for method in "read_log", "get_records":
            flaky = failing(backend, method)
            with pytest.raises(HistoryIncompleteError) as caught:
                await load_history(flaky)
            assert caught.value.retryable
            assert await load_history(flaky) == messages
