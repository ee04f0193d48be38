"""The SQLite backend: the contract, and what only a file can suffer."""

import sqlite3
from contextlib import closing

import pytest

from helix_temporal.core.deployment import Version
from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import Message
from helix_temporal.stores import SessionStore, backend_for
from helix_temporal.stores.backends.sqlite import SqliteBackend
from helix_temporal.testing.contract import BackendContract


class TestSqlite(BackendContract):
    @pytest.fixture
    def new_backend(self, sqlite_url):
        return lambda: backend_for(sqlite_url)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a new? folder" / "store.db"


@pytest.fixture
async def store(path):
    async with SessionStore(SqliteBackend(path)) as store:
        await store.create_session("s", "agent", messages=[Message.user("hi")])
        yield store


def edit(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(sql)


async def refusal(call):
    with pytest.raises(HelixError) as caught:
        await call
    return caught.value.code, caught.value.retryable


@pytest.mark.parametrize("value", ["'junk'", "CAST(x'ff' AS TEXT)", "7"])
async def test_a_row_overwritten_with_another_type_is_damage_not_an_outage(store, path, value):
    edit(path, f"UPDATE helix_entries SET data = {value}")
    assert await refusal(store.get_messages("s")) == ("state_history_incomplete", False)

    edit(path, f"UPDATE helix_sessions SET record = {value}")
    assert await refusal(store.get_session("s")) == ("state_invalid", False)
    assert await refusal(store.list_sessions()) == ("state_invalid", False)


async def test_a_sound_value_that_was_saved_as_text_can_still_be_changed(store, path):
    await store.deployments.register("app", Version(name="a", named=True, routes={}))
    edit(path, "UPDATE helix_values SET data = CAST(data AS TEXT)")

    deployment = await store.deployments.register("app", Version(name="b", named=True, routes={}))

    assert [version.name for version in deployment.versions] == ["a", "b"]


async def test_old_deltas_are_swept_by_a_writer_of_new_ones(store, path):
    edit(path, "INSERT INTO helix_deltas VALUES ('old', 1, 0, 0, x'00')")

    await store.transactor.stream.append_deltas("new", 1, 0, [b"x"])

    assert await store.transactor.stream.read_deltas("old", 1, 0) == []
    assert await store.transactor.stream.read_deltas("new", 1, 0) == [b"x"]


async def test_a_file_from_a_later_release_is_refused(store, path):
    edit(path, "INSERT INTO helix_migrations VALUES (999)")

    code, _ = await refusal(SessionStore(SqliteBackend(path)).__aenter__())

    assert code == "state_format_too_new"


async def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("notes\n" * 100)

    code, _ = await refusal(SessionStore(SqliteBackend(notes)).__aenter__())

    assert code == "state_store_unavailable"
    assert notes.read_text() == "notes\n" * 100
