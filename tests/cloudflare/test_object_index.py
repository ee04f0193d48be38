"""With Durable Objects, a failure between a tree and the index hides and brings back nothing."""

import asyncio
from dataclasses import replace

import pytest

from helix_temporal import ErrorCode, HelixError
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.core.errors import StoreUnavailableError
from helix_temporal.stores import Delete, Query, SessionStore, Stored, backend_for
from helix_temporal.testing.contract.scenarios import put

pytestmark = pytest.mark.cloudflare


@pytest.fixture
async def backend(do_url):
    async with SessionStore(backend := backend_for(do_url)):
        yield backend


@pytest.fixture
async def fault(cloudflare_url):
    client = WorkerClient(cloudflare_url)
    yield lambda name, **args: client.call(f"faults/{name}", args)
    await client.close()


async def commit_without_index(backend, fault, *writes):
    await fault("cut_off_index")
    with pytest.raises(StoreUnavailableError):
        await backend.commit(writes)


async def listed(backend):
    return await backend.list_sessions(Query(limit=9))


async def until_it_gives(read, wanted):
    async with asyncio.timeout(30):
        while await read() != wanted:
            await asyncio.sleep(0.05)


async def test_no_commit_can_be_seen_before_it_is_listed(backend, fault):
    await commit_without_index(backend, fault, put("t:a"))

    for look in backend.load("t:a"), backend.commit([put("t:a")]):
        with pytest.raises(StoreUnavailableError):
            await look
    await fault("reconnect_index")

    assert await backend.load("t:a") == put("t:a").stored
    assert await listed(backend) == [b"t:a@1"]


async def test_a_commit_is_listed_though_nobody_asks_its_tree_again(backend, fault):
    await commit_without_index(backend, fault, put("t:a", due_at=1))

    await fault("reconnect_index")

    await until_it_gives(lambda: backend.list_due("app", 1, 9), [b"t:a@1"])


@pytest.mark.full
async def test_a_kill_between_tree_and_index_hides_nothing_and_keeps_nothing_deleted(
    backend, fault, miniflare
):
    await backend.commit([put("old:a", due_at=1)])
    await commit_without_index(backend, fault, Delete("old:a", "1"))
    await commit_without_index(backend, fault, put("new:a", due_at=1), put("new:b"))
    assert await listed(backend) == [b"old:a@1"]

    await asyncio.to_thread(miniflare.restart)

    await until_it_gives(lambda: listed(backend), [b"new:b@1", b"new:a@1"])
    assert await backend.list_due("app", 1, 9) == [b"new:a@1"]
    assert await backend.commit([put("new:a", "1", "2")])
    assert await listed(backend) == [b"new:b@1", b"new:a@2"]


@pytest.mark.parametrize(
    ("then", "wanted"), [(Delete("t:a", "1"), []), (put("t:a", "1", "2"), [b"t:a@2"])]
)
async def test_an_update_that_arrives_late_undoes_nothing(backend, fault, then, wanted):
    await commit_without_index(backend, fault, put("t:a"))
    await fault("reconnect_index")
    assert await backend.commit([then])

    await fault("deliver_held_update")

    assert await listed(backend) == wanted


async def test_a_tree_that_was_replaced_and_runs_on_brings_nothing_back(backend, fault):
    await fault("delay_update")
    overtaken = asyncio.create_task(backend.commit([put("t:a")]))
    await until_it_gives(lambda: fault("is_delaying"), True)
    await fault("replace_tree", tree="t")
    assert await backend.commit([Delete("t:a", "1")])

    await fault("end_delay")
    await overtaken

    assert await listed(backend) == []


@pytest.mark.full
async def test_a_commit_with_more_changes_than_one_call_can_carry_is_listed(backend):
    stored = Stored("1", bytes(35_000))
    keys = [f"t:{n}" for n in range(750)]

    assert await backend.commit([replace(put(key), stored=stored) for key in keys])

    assert await backend.revisions(keys) == dict.fromkeys(keys, "1")


async def test_a_tree_has_no_tables_before_its_first_session_or_after_its_last(backend, fault):
    assert await backend.load("t:a") is None
    assert await fault("tables_of_tree", tree="t") == []
    await backend.commit([put("t:a")])
    assert await fault("tables_of_tree", tree="t")

    await backend.commit([Delete("t:a", "1")])

    await until_it_gives(lambda: fault("tables_of_tree", tree="t"), [])
    assert await backend.commit([put("t:a", revision="again")])
    assert await listed(backend) == [b"t:a@again"]


async def test_a_commit_that_spans_two_trees_is_refused(backend):
    with pytest.raises(HelixError, match="two trees") as raised:
        await backend.commit([put("t:a"), put("u:a")])

    assert raised.value.code == ErrorCode.VALIDATION_ERROR
    assert await listed(backend) == []
