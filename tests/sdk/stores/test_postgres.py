"""The Postgres backend: the contract, and what only a server can suffer."""

import asyncio
from uuid import uuid4

import asyncpg
import pytest

from helix_temporal.core.errors import HelixError
from helix_temporal.stores import SessionStore, backend_for
from helix_temporal.testing.contract import BackendContract
from helix_temporal.testing.contract.arranging import soon


class TestPostgres(BackendContract):
    @pytest.fixture
    def new_backend(self, postgres_url):
        return lambda: backend_for(postgres_url)


@pytest.fixture
async def admin(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    yield connection
    await connection.close()


async def test_wake_ups_come_back_after_the_listener_is_cut_off(postgres_url, admin):
    name = uuid4().hex
    listeners = "FROM pg_stat_activity WHERE application_name = $1 AND query = 'SELECT 1'"

    async def listener(other_than=0):
        sql = f"SELECT pid {listeners} AND pid != $2"
        while not (pid := await admin.fetchval(sql, name, other_than)):
            await asyncio.sleep(0.01)
        return pid

    async with SessionStore(backend_for(f"{postgres_url}&application_name={name}")) as store:
        with store.ledger.stream.watch(name) as event:
            first = await soon(listener())
            event.clear()
            await admin.execute("SELECT pg_terminate_backend($1)", first)
            await soon(listener(other_than=first))
            assert event.is_set(), "a wake-up may have been missed meanwhile"

            event.clear()
            await admin.execute("SELECT pg_notify('helix_wake', $1)", name)
            assert await soon(event.wait())


async def test_old_deltas_are_swept_by_a_writer_of_new_ones(postgres_url, admin):
    async with SessionStore(backend_for(postgres_url)) as store:
        await admin.execute("INSERT INTO helix_deltas VALUES ('old', 1, 0, '2000-01-01', 'x')")

        await store.ledger.stream.append_deltas("new", 1, 0, [b"x"])

        assert [row["key"] for row in await admin.fetch("SELECT key FROM helix_deltas")] == ["new"]


async def test_a_database_from_a_later_release_is_refused(postgres_url, admin):
    await admin.execute("CREATE TABLE helix_migrations AS SELECT 999 AS version")

    with pytest.raises(HelixError) as caught:
        await SessionStore(backend_for(postgres_url)).__aenter__()

    assert caught.value.code == "state_format_too_new"
