"""Whole turns on each store, and on stores and streams that fail."""

import asyncio
import os
import signal

import asyncpg
import pytest
from redis.asyncio import Redis

from helix_temporal import Agent, Message
from helix_temporal.stores import deltas, keys
from helix_temporal.testing import ScriptedModel, call
from helix_workers.embedded import server_pid
from tests.support.looking import events, transcript, turn
from tests.support.servers import Relay, closed_port
from tests.support.stores import Faulty, on
from tests.support.waiting import Gate, eventually, first_event

WHOLE_TURN = ["user: go", "assistant: ping()", "ping -> pong", "assistant: All done."]


def pinger(in_tool=None, in_model=None):
    async def ping() -> str:
        if in_tool:
            await in_tool.pass_through()
        return "pong"

    answer = in_model.then("All done.") if in_model else "All done."
    return Agent("a", model=ScriptedModel(call("ping"), answer), tools=[ping])


async def live_text(run):
    return "".join(event.text for event in await events(run, "text_delta"))


@on("sqlite")
@pytest.mark.parametrize(
    ("store", "stream"), [("memory", None), ("sqlite", "redis"), ("redis", "redis")]
)
async def test_a_turn_runs_on_services_that_are_asked_for_by_name(serve, tmp_path, store, stream):
    helix = await serve(pinger(), store=store, stream=stream, data_dir=tmp_path)

    run = await helix.execute("a", "go", session_id="s")

    assert await live_text(run) == "All done."
    assert await transcript(helix) == WHOLE_TURN


async def damage_on_postgres(url, key, data):
    row = "WHERE key = $1 AND log = 'rows' AND position = 1"
    connection = await asyncpg.connect(url)
    if data is None:
        await connection.execute(f"DELETE FROM helix_entries {row}", key)
    else:
        await connection.execute(f"UPDATE helix_entries SET data = $2 {row}", key, data)
    await connection.close()


async def damage_on_redis(url, key, data):
    server, _, prefix = url.rpartition("prefix=")
    async with Redis.from_url(server[:-1]) as redis:
        [entries] = await redis.keys(f"{prefix}:*:entries:{key}")
        await (redis.hset(entries, "rows\t1", data) if data else redis.hdel(entries, "rows\t1"))


@pytest.mark.parametrize(
    ("store_url", "damage"),
    [("postgres", damage_on_postgres), ("redis", damage_on_redis)],
    indirect=["store_url"],
)
@pytest.mark.parametrize(("data", "cause"), [(None, "missing"), (b"\xff{", "doesn't parse")])
@pytest.mark.damages_store
async def test_a_row_damaged_behind_our_back_fails_a_fresh_worker_s_run_with_no_model_call(
    serve, client, store_url, damage, data, cause
):
    history = [Message.user("one"), Message.assistant("two"), Message.user("three")]
    await (await client()).store.create_session("s", "a", messages=history)
    await damage(store_url, keys.session_key("s"), data)
    model = ScriptedModel(lambda request: "never")

    error = (await turn(await serve(Agent("a", model=model)), "a")).error

    assert (error.code, error.retryable) == ("state_history_incomplete", False)
    assert "counts 4 messages, but the store gave 3" in error.message
    assert cause in error.message
    assert model.requests == []


@pytest.mark.durable
@on("sqlite")
@pytest.mark.parametrize("store", ["postgres", "redis"])
async def test_a_database_that_is_killed_mid_run_only_delays_it(serve, tmp_path, store):
    in_tool, in_model = Gate(), Gate()
    helix = await serve(pinger(in_tool, in_model), store=store, data_dir=tmp_path)
    run = await helix.execute("a", "go", session_id="s")

    for gate in in_tool, in_model:
        await gate.reached()
        doomed = await eventually(lambda: server_pid(store, tmp_path))
        os.kill(doomed, signal.SIGKILL)
        gate.open()
        await eventually(lambda doomed=doomed: server_pid(store, tmp_path) not in (None, doomed))

    assert (await run.result()).output == "All done."
    assert await transcript(helix) == WHOLE_TURN
    assert (in_tool.arrivals, in_model.arrivals) == (1, 1)


@pytest.mark.durable
@on("postgres", "redis")
async def test_a_reader_whose_connections_drop_is_still_woken(
    serve, client, stack, store_url, monkeypatch
):
    monkeypatch.setattr("helix_temporal.stores.queries.event_feed.POLL_INTERVAL", 3600)
    in_tool = Gate()
    relay = await stack.enter_async_context(Relay(store_url).running())
    await (await serve(pinger(in_tool))).execute("a", "go", session_id="s")
    reader = await client(store=relay.url)
    run = await reader.session("s").run()

    seen = []
    async for event in run.events():
        seen.append(event.type)
        if event.type == "tool_start":
            relay.drop_connections()
            in_tool.open()

    assert seen[-1] == "run_completed"


@pytest.mark.durable
async def test_a_stream_carries_deltas_and_wake_ups_in_place_of_the_store(
    serve, client, store_url, redis_server, monkeypatch
):
    monkeypatch.setattr("helix_temporal.stores.queries.event_feed.POLL_INTERVAL", 3600)
    monkeypatch.setenv("HELIX_STREAM", redis_server)
    store, in_tool = Faulty(store_url), Gate()
    await serve(pinger(in_tool), store=store)
    run = await (await client()).execute("a", "go", session_id="s")
    await first_event(run, "tool_start")

    in_tool.open()

    assert await live_text(run) == "All done."
    assert store.calls["wake"] == store.calls["append_deltas"] == 0


@on("postgres")
async def test_a_slow_store_still_gets_the_last_of_the_live_text(serve, store_url, monkeypatch):
    monkeypatch.setattr(deltas, "LAST_WRITE_TIMEOUT", 0)
    store = Faulty(store_url)

    async def append_slowly(*arguments):
        await asyncio.sleep(0.1)
        await store.real.append_deltas(*arguments)

    store.append_deltas = append_slowly
    run = await (await serve(pinger(), store=store)).execute("a", "go")

    assert await live_text(run) == "All done."


@on("sqlite")
async def test_a_stream_that_is_away_from_the_start_costs_only_the_live_text(serve, caplog):
    with closed_port() as address:
        helix = await serve(pinger(), stream=f"redis://{address}")

        run = await helix.execute("a", "go", session_id="s")

        assert await live_text(run) == ""
        assert await transcript(helix) == WHOLE_TURN
    assert "Check HELIX_STREAM" in caplog.text


@on("sqlite")
async def test_a_stream_that_goes_silent_mid_run_does_not_fail_it(serve, stack, redis_url):
    relay = await stack.enter_async_context(Relay(redis_url).running())
    in_tool = Gate()
    helix = await serve(pinger(in_tool), stream=relay.url)
    run = await helix.execute("a", "go", session_id="s")
    await in_tool.reached()

    relay.is_silent = True
    in_tool.open()

    assert (await run.result()).output == "All done."
