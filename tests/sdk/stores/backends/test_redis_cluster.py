"""The Redis backend on a real cluster of three nodes."""

import asyncio
from uuid import uuid4

import pytest

from helix_temporal import Agent
from helix_temporal.stores import backend_for, watchers
from helix_temporal.stores.retry import retry_while_unavailable
from helix_temporal.testing import BackendContract, ScriptedModel, call
from helix_temporal.testing.contract.scenarios import said, soon
from helix_workers import local
from tests.support.looking import events
from tests.support.servers import HOST, PASSWORD, is_whole, redis_cluster, wait_until
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def prefix():
    return uuid4().hex


@pytest.fixture
def url(nodes, prefix):
    return f"{nodes[0].url}/0?prefix={prefix}"


class TestRedisCluster(BackendContract):
    @pytest.fixture
    def new_backend(self, url):
        return lambda: backend_for(url)


@pytest.mark.full
async def test_whole_turns_run_and_their_sessions_spread_over_every_node(
    nodes, url, prefix, temporal_address
):
    def ping() -> str:
        return "pong"

    agent = Agent("a", model=ScriptedModel(call("ping"), "All done."), tools=[ping])
    async with local([agent], temporal=temporal_address, store=url) as helix:
        runs = [await helix.execute(agent, "go", session_id=str(n)) for n in range(9)]

        for run in runs:
            assert "".join(event.text for event in await events(run, "text_delta")) == "All done."
        assert len(await helix.sessions(status="completed")) == 9
    assert all(node.call("KEYS", f"{prefix}:*:session:*") for node in nodes)


async def test_calls_and_wake_ups_come_back_after_every_node_is_killed(
    nodes, url, prefix, opened, monkeypatch
):
    store, other = await opened(url), await opened(url)
    await store.create_session("s", "agent", messages=said("before"))

    def is_subscribed():
        return any(node.call("PUBSUB", "CHANNELS", f"{prefix}:*") for node in nodes)

    with store.transactor.stream.watch("topic") as event:
        await eventually(is_subscribed)
        for node in nodes:
            node.kill()
        for node in nodes:
            await asyncio.to_thread(node.start)
        await asyncio.to_thread(wait_until, lambda: is_whole(nodes))

        assert await soon(retry_while_unavailable(lambda: other.get_messages("s"))) == said(
            "before"
        )
        await eventually(is_subscribed)
        monkeypatch.setattr(watchers, "RETRY_INTERVAL", 3600)
        for _ in range(3):
            event.clear()
            await other.transactor.wake("topic")
            assert await soon(event.wait())


async def test_a_session_is_followed_when_its_slot_moves_to_another_node(
    nodes, url, prefix, opened
):
    store = await opened(url)
    await store.create_session("s", "agent", messages=said("before"))
    source, [key] = next((n, k) for n in nodes if (k := n.call("KEYS", f"{prefix}:*:session:*")))
    target = nodes[nodes.index(source) - 1]
    slot = source.call("CLUSTER", "KEYSLOT", key)

    def move(source, target):
        old, new = (node.call("CLUSTER", "MYID") for node in (source, target))
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", old)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", new)
        keys = source.call("CLUSTER", "GETKEYSINSLOT", slot, 100_000)
        source.call("MIGRATE", HOST, target.port, "", 0, 60_000, "AUTH", PASSWORD, "KEYS", *keys)
        for node in target, *nodes:
            node.call("CLUSTER", "SETSLOT", slot, "NODE", new)

    move(source, target)
    try:
        assert [session.id for session in await store.list_sessions()] == ["s"]
        assert await store.append_messages("s", said("after")) == 2
    finally:
        move(target, source)
