"""The Postgres backend: the contract, and what only a server can suffer."""

import asyncio
import sys
from uuid import uuid4

import asyncpg
import pytest

from helix_temporal.core.errors import HelixError
from helix_temporal.stores import SessionStore, backend_for
from helix_temporal.stores.backends.postgres.backend import _GET_RECORDS
from helix_temporal.testing.contract import BackendContract
from helix_temporal.testing.contract.scenarios import put, soon
from tests.support.servers import Relay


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
        with store.transactor.stream.watch(name) as event:
            first = await soon(listener())
            event.clear()
            await admin.execute("SELECT pg_terminate_backend($1)", first)
            await soon(listener(other_than=first))
            assert event.is_set(), "a wake-up may have been missed meanwhile"

            event.clear()
            await admin.execute("SELECT pg_notify('helix_wake', $1)", name)
            assert await soon(event.wait())


async def test_a_record_is_found_by_the_index_however_the_statement_was_planned(
    postgres_url, opened, admin
):
    backend = (await opened(postgres_url)).transactor.backend
    await backend.commit([put("t:a", records=[("blob", str(n), b"x") for n in range(2000)])])

    await admin.execute("SET plan_cache_mode = force_generic_plan")
    await admin.execute(f"PREPARE cached AS {_GET_RECORDS}")
    plan = await admin.fetch("EXPLAIN ANALYZE EXECUTE cached('t:a', 'blob', '{1,2,3}')")

    assert [line for [line] in plan if "Index Cond" in line and "name =" in line]
    assert not [line for [line] in plan if "Rows Removed" in line]


async def test_a_write_too_large_for_one_statement_lands_whole_or_not_at_all(
    postgres_url, opened, monkeypatch
):
    monkeypatch.setattr("helix_temporal.stores.backends.postgres.backend.STATEMENT_BYTES", 10)
    backend = (await opened(postgres_url)).transactor.backend
    rows = [b"x" * size for size in (4, 4, 4, 30, 0, 4)]
    entries = [("rows", n, row) for n, row in enumerate(rows)]
    large = put("t:a", entries=entries, records=[("blob", "b", b"y" * 9), ("blob", "c", None)])

    assert not await backend.commit([large, put("t:b", "never")])
    assert await backend.read_log("t:a", "rows", 0, 9) == []

    assert await backend.commit([large])
    assert not await backend.commit([large])
    assert await backend.read_log("t:a", "rows", 0, 9) == rows
    assert await backend.list_records("t:a", "blob") == {"b": b"y" * 9}


async def test_a_process_that_goes_silent_in_a_commit_does_not_keep_its_sessions_locked(
    postgres_url, opened, admin, monkeypatch
):
    backend = (await opened(postgres_url)).transactor.backend
    await backend.commit([put("t:a"), put("t:b")])
    monkeypatch.setattr("helix_temporal.stores.backends.postgres.pool.IDLE_TIMEOUT", 1)
    waiters = "SELECT FROM pg_locks WHERE pg_backend_pid() = any(pg_blocking_pids(pid))"

    async def until_it_waits():
        while not await admin.fetch(waiters):
            await asyncio.sleep(0.01)

    async with Relay(postgres_url).running() as relay, SessionStore(backend_for(relay.url)) as far:
        async with admin.transaction():
            await admin.execute("SELECT FROM helix_sessions WHERE key = 't:b' FOR UPDATE")
            both = [put("t:a", "1", "lost"), put("t:b", "1", "lost")]
            commit = asyncio.create_task(far.transactor.backend.commit(both))
            await soon(until_it_waits())
            relay.is_silent = True

        assert await soon(backend.commit([put("t:a", "1", "2")]))
        commit.cancel()
        await soon(asyncio.wait([commit]))
        relay.is_silent = False


async def test_a_call_to_a_silent_server_can_be_cancelled(postgres_url, monkeypatch):
    monkeypatch.setattr("helix_temporal.stores.backends.postgres.pool.COMMAND_TIMEOUT", 3600)
    async with Relay(postgres_url).running() as relay, SessionStore(backend_for(relay.url)) as far:
        relay.is_silent = True
        load = asyncio.create_task(far.transactor.backend.load("t:a"))
        await asyncio.sleep(0)

        load.cancel()
        await soon(asyncio.wait([load]))

        assert load.cancelled()
        relay.is_silent = False
        assert await far.transactor.backend.load("t:a") is None


async def test_a_connection_to_a_server_that_has_become_read_only_is_replaced(postgres_url, opened):
    backend = (await opened(postgres_url)).transactor.backend
    await backend._pool.fetch("SET default_transaction_read_only = on")

    with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
        await backend.commit([put("t:a")])

    assert await backend.commit([put("t:a")])


async def test_many_streams_share_a_statement_and_one_that_is_cancelled_harms_no_other(
    postgres_url, admin
):
    async with SessionStore(backend_for(postgres_url)) as store:
        stream, keys = store.transactor.stream, [f"s{n}" for n in range(50)]
        first, *others = [
            asyncio.create_task(stream.append_deltas(key, 1, 0, [key.encode(), b"."]))
            for key in keys
        ]
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.gather(*others)
        for key in keys[1:]:
            assert await stream.read_deltas(key, 1, 0) == [key.encode(), b"."]
    assert await admin.fetchval("SELECT count(DISTINCT xmin::text) FROM helix_deltas") == 1


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
async def test_deltas_are_stored_on_a_loop_that_starts_its_tasks_eagerly(postgres_url, stack):
    store = await stack.enter_async_context(SessionStore(backend_for(postgres_url)))
    stream, loop = store.transactor.stream, asyncio.get_running_loop()
    stack.callback(loop.set_task_factory, loop.get_task_factory())
    loop.set_task_factory(asyncio.eager_task_factory)

    await asyncio.gather(*(stream.append_deltas("s", 1, at, [b"%d" % at]) for at in range(3)))

    assert await stream.read_deltas("s", 1, 0) == [b"0", b"1", b"2"]


async def test_a_batch_of_deltas_that_hangs_does_not_hold_up_the_next(postgres_url, admin):
    async with SessionStore(backend_for(postgres_url)) as store:
        stream = store.transactor.stream
        await stream.append_deltas("free", 1, 0, [b"a"])
        async with admin.transaction():
            await admin.execute("INSERT INTO helix_deltas VALUES ('held', 1, 0, now(), 'x')")
            held = asyncio.create_task(stream.append_deltas("held", 1, 0, [b"x"]))
            blocked = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = any(pg_blocking_pids(pid))"
            while not await admin.fetchval(blocked):
                await asyncio.sleep(0.01)
            await soon(stream.append_deltas("free", 1, 1, [b"b"]))
            assert not held.done()
        await held
        assert await stream.read_deltas("free", 1, 0) == [b"a", b"b"]


async def test_old_deltas_are_swept_by_a_writer_of_new_ones(postgres_url, admin):
    async with SessionStore(backend_for(postgres_url)) as store:
        await admin.execute("INSERT INTO helix_deltas VALUES ('old', 1, 0, '2000-01-01', 'x')")

        await store.transactor.stream.append_deltas("new", 1, 0, [b"x"])

        assert [row["key"] for row in await admin.fetch("SELECT key FROM helix_deltas")] == ["new"]


async def test_a_database_from_a_later_release_is_refused(postgres_url, admin):
    await admin.execute("CREATE TABLE helix_migrations AS SELECT 999 AS version")

    with pytest.raises(HelixError) as caught:
        await SessionStore(backend_for(postgres_url)).__aenter__()

    assert caught.value.code == "state_format_too_new"
