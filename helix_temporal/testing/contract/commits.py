"""Contract tests for a backend's durable storage: revisions, logs, records and values."""

import asyncio

from helix_temporal.stores import Backend, Delete, Put, Query, Stored
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import put

EVERY_BYTE = bytes(range(256))


class CommitContract(Fixtures):
    """A commit lands whole or not at all."""

    async def test_an_empty_database_holds_nothing(self, backend: Backend) -> None:
        assert await backend.load("t:a") is None
        assert await backend.read_log("t:a", "rows", 0, 10) == []
        assert await backend.get_records("t:a", "run", ["x"]) == {}
        assert await backend.list_records("t:a", "run") == {}
        assert await backend.list_sessions(Query(limit=10)) == []
        assert await backend.list_due("app", 10, 10) == []
        assert await backend.get_value("x") is None
        assert await backend.read_deltas("t:a", 1, 0) == []

    async def test_a_later_connection_sees_a_commit_byte_for_byte(
        self, backend: Backend, connect: Connect
    ) -> None:
        entries = [("rows", 0, EVERY_BYTE), ("rows", 1, b"")]
        records = [("run", "x", EVERY_BYTE), ("run", "y", b"")]
        assert await backend.commit([put("t:a", entries=entries, records=records)])

        other = (await connect()).transactor.backend

        assert await other.load("t:a") == Stored("1", b"t:a@1")
        assert await other.read_log("t:a", "rows", 0, 2) == [EVERY_BYTE, b""]
        assert await other.list_records("t:a", "run") == {"x": EVERY_BYTE, "y": b""}

    async def test_a_write_that_expects_another_revision_leaves_no_trace(
        self, backend: Backend
    ) -> None:
        await backend.commit([put("t:a", records=[("run", "kept", b"1")])])
        entries, records = [("rows", 0, b"x")], [("run", "kept", None), ("run", "new", b"x")]

        for key, expected in ("t:a", None), ("t:a", "0"), ("t:missing", "1"):
            write = put(key, expected, "2", entries=entries, records=records)
            assert not await backend.commit([write])
            assert await backend.read_log(key, "rows", 0, 1) == []
        assert not await backend.commit([Delete("t:a", "0")])
        assert not await backend.commit([Delete("t:missing", "1")])

        assert await backend.list_sessions(Query(limit=10)) == [b"t:a@1"]
        assert await backend.list_records("t:a", "run") == {"kept": b"1"}

    async def test_a_commit_of_several_sessions_lands_whole_or_not_at_all(
        self, backend: Backend
    ) -> None:
        await backend.commit([put("t:b"), put("t:c"), put("t:d")])
        valid: list[Put | Delete] = [
            put("t:a", entries=[("rows", 0, b"x")]),
            put("t:b", "1", "2"),
            Delete("t:c", "1"),
        ]

        assert not await backend.commit([*valid, put("t:d", "stale", "2")])
        assert await backend.list_sessions(Query(limit=10)) == [b"t:d@1", b"t:c@1", b"t:b@1"]
        assert await backend.read_log("t:a", "rows", 0, 1) == []

        assert await backend.commit([*valid, put("t:d", "1", "2")])
        assert await backend.list_sessions(Query(limit=10)) == [b"t:d@2", b"t:b@2", b"t:a@1"]
        assert await backend.read_log("t:a", "rows", 0, 1) == [b"x"]

    async def test_of_commits_that_name_the_same_sessions_in_any_order_one_wins_them_all(
        self, connect: Connect
    ) -> None:
        rivals = [(await connect()).transactor.backend for _ in range(3)]
        keys, expected = ["t:a", "t:b", "t:c"], None

        for lap in range(8):
            won = await asyncio.gather(
                *(
                    rival.commit([put(key, expected, f"{lap}.{n}") for key in keys[n:] + keys[:n]])
                    for n, rival in enumerate(rivals)
                )
            )

            assert won.count(True) == 1
            expected = f"{lap}.{won.index(True)}"
            for key in keys:
                assert await rivals[0].load(key) == put(key, revision=expected).stored

    async def test_a_log_is_read_by_half_open_range_in_numeric_order(
        self, backend: Backend
    ) -> None:
        rows = [("rows", n, b"%d" % n) for n in range(12)]
        await backend.commit([put("t:a", entries=[*rows[:5], ("events", 0, b"event")])])
        await backend.commit([put("t:a", "1", "2", entries=rows[5:])])
        await backend.commit([put("t:ab", entries=[("rows", 0, b"other")])])

        assert await backend.read_log("t:a", "rows", 0, 99) == [data for *_, data in rows]
        assert await backend.read_log("t:a", "rows", 9, 11) == [b"9", b"10"]
        assert await backend.read_log("t:a", "rows", 0, 0) == []
        assert await backend.read_log("t:a", "events", 0, 99) == [b"event"]

    async def test_records_are_replaced_and_removed_by_kind_and_name(
        self, backend: Backend
    ) -> None:
        first = [("run", "x", b"1"), ("run", "y", b"2"), ("step", "y", b"3")]
        then = [("run", "x", b"4"), ("run", "y", None), ("run", "never", None)]
        await backend.commit([put("t:a", records=first)])
        await backend.commit([put("t:a", "1", "2", records=then)])

        assert await backend.get_records("t:a", "run", ["x", "y", "X"]) == {"x": b"4"}
        assert await backend.list_records("t:a", "run") == {"x": b"4"}
        assert await backend.list_records("t:a", "step") == {"y": b"3"}

    async def test_more_records_can_be_asked_for_than_a_statement_has_parameters(
        self, backend: Backend
    ) -> None:
        await backend.commit([put("t:a", records=[("call", "69999", b"x")])])

        found = await backend.get_records("t:a", "call", [str(n) for n in range(70_000)])

        assert found == {"69999": b"x"}

    async def test_one_commit_holds_a_whole_long_history(self, backend: Backend) -> None:
        entries = [("rows", n, b"%d" % n) for n in range(10_000)]
        records = {str(n): b"x" for n in range(10_000)}
        write = put("t:a", entries=entries, records=[("call", *each) for each in records.items()])

        assert await backend.commit([write])

        assert await backend.read_log("t:a", "rows", 0, 10_000) == [data for *_, data in entries]
        assert await backend.list_records("t:a", "call") == records

    async def test_the_sessions_of_many_trees_are_listed_as_one(self, backend: Backend) -> None:
        # Half are in one tree, so that no way of spreading trees out gives even shares.
        writes = [
            put(f"{n % 2 * n}:{n}", position=f"{n:03d}", agent=f"a{n % 7}", due_at=1000 - n)
            for n in range(120)
        ]
        await backend.commit(writes[::2])
        await asyncio.gather(*(backend.commit([write]) for write in writes[1::2]))
        newest = [write.stored.record for write in reversed(writes)]

        assert await backend.list_sessions(Query(limit=50)) == newest[:50]
        assert await backend.list_sessions(Query(limit=200, before="100")) == newest[20:]
        assert await backend.list_sessions(Query(limit=15, agent="a0")) == newest[::7][:15]
        assert await backend.list_due("app", 1000, 30) == newest[:30]

    async def test_a_delete_takes_all_of_one_session_and_nothing_of_another(
        self, backend: Backend
    ) -> None:
        for key in "t:a", "t:ab":
            await backend.commit(
                [put(key, entries=[("rows", 0, b"x")], records=[("run", "x", b"x")], due_at=1)]
            )

        assert await backend.commit([Delete("t:a", "1")])
        assert await backend.list_due("app", 1, 10) == [b"t:ab@1"]
        assert await backend.commit([put("t:a")])

        assert await backend.read_log("t:a", "rows", 0, 1) == []
        assert await backend.list_records("t:a", "run") == {}
        assert await backend.read_log("t:ab", "rows", 0, 1) == [b"x"]
        assert await backend.list_records("t:ab", "run") == {"x": b"x"}

    async def test_a_value_changes_only_from_what_was_expected(self, backend: Backend) -> None:
        assert await backend.swap_value("v", None, None)
        assert not await backend.swap_value("v", b"", b"x")
        assert await backend.swap_value("v", None, EVERY_BYTE)
        for expected, value in (None, b"x"), (None, None), (b"y", b"x"), (b"y", None):
            assert not await backend.swap_value("v", expected, value)
        assert await backend.get_value("v") == EVERY_BYTE

        assert await backend.swap_value("v", EVERY_BYTE, b"")
        assert await backend.get_value("v") == b""
        assert await backend.swap_value("v", b"", None)
        assert await backend.get_value("v") is None
