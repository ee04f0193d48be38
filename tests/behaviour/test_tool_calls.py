"""Tool calls: order, state, failures and placement."""

import asyncio
import sys
import threading
from datetime import date

import pytest
from pydantic import BaseModel, Field
from temporalio import activity

from helix_temporal import Agent, HelixError, InputLimits, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Worker
from tests.support.looking import (
    histories,
    local_activities,
    replay,
    results,
    scheduled,
    transcript,
    turn,
)
from tests.support.stores import Faulty, needs_temporal, on
from tests.support.waiting import Gate


class Ledger(BaseModel):
    credits: int = 0
    order: list[str] = []


def agent_that_calls(*calls, tools, **options):
    return Agent("a", model=ScriptedModel(calls, "done"), tools=tools, **options)


async def state(helix):
    return (await helix.session("s").info()).state


@pytest.mark.durable
@pytest.mark.parametrize("local", [False, True])
async def test_calls_run_in_parallel_and_their_rows_are_in_call_order(serve, local):
    gates = [Gate(), Gate()]

    async def wait(n: int) -> int:
        await gates[n].pass_through()
        return n

    calls = call("wait", n=0), call("wait", n=1)
    helix = await serve(agent_that_calls(*calls, tools=[wait], local=local))
    run = await helix.execute("a", "go", session_id="s")
    await gates[0].reached()
    await gates[1].reached()

    gates[1].open()
    async for event in run.events():
        if event.type == "tool_end":
            gates[0].open()

    assert [result.value for result in await results(helix)] == [0, 1]


@pytest.mark.parametrize("placements", ["nnn", "lll", "nln", "lnl"])
async def test_calls_that_take_the_state_run_in_call_order(serve, placements):
    async def credit(ctx: ToolContext[Ledger], label: str) -> None:
        credits = ctx.state.credits
        await asyncio.sleep(0)
        ctx.state.credits = credits + 5
        ctx.state.order.append(label)

    tools = [tool(credit, name="n"), tool(credit, name="l", local=True)]
    calls = [call(name, label=str(n)) for n, name in enumerate(placements)]
    helix = await serve(agent_that_calls(*calls, tools=tools, state=Ledger))

    await turn(helix, "a")

    assert await state(helix) == {"credits": 15, "order": ["0", "1", "2"]}


async def test_a_context_without_the_state_does_not_wait_its_turn(serve):
    gate = Gate()

    async def wait(ctx: ToolContext[None]) -> list:
        await gate.pass_through()
        return [ctx.session_id, ctx.call_id, ctx.idempotency_key, ctx.state]

    helix = await serve(agent_that_calls(call("wait"), call("wait"), tools=[wait], state=Ledger))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached(2)
    gate.open()
    await run.result()

    first, second = await results(helix)
    assert first.value[:2] == ["s", first.call_id]
    assert first.value[2] != second.value[2]
    assert first.value[3] is None


async def test_a_call_that_fails_leaves_no_state_change_and_the_run_goes_on(serve):
    def credit(ctx: ToolContext[Ledger], then: str) -> object:
        ctx.state.credits += 5
        if then == "raise":
            raise ValueError("no route to postgresql://me:hunter2@db/x")
        if then == "exit":
            sys.exit(3)
        if then == "spoil":
            ctx.state.credits = "many"
        return {"object": object(), "huge": "x" * 2000}.get(then, "ok")

    thens = ["raise", "exit", "spoil", "object", "huge", "work"]
    agent = agent_that_calls(*(call("credit", then=t) for t in thens), tools=[credit], state=Ledger)
    helix = await serve(agent, limits=InputLimits(message_bytes=1000))

    assert (await turn(helix, "a")).output == "done"

    answers = await results(helix)
    assert [r.error_code for r in answers] == [*["tool_error"] * 4, "limit_exceeded", None]
    assert answers[0].text == "ValueError: no route to postgresql://me:***@db/x"
    assert (await state(helix))["credits"] == 5


@pytest.mark.durable
async def test_a_tool_s_own_timeout_or_cancellation_is_an_ordinary_error(serve):
    async def fail(kind: str) -> None:
        raise {"timeout": TimeoutError, "cancel": asyncio.CancelledError}[kind]

    calls = call("fail", kind="timeout"), call("fail", kind="cancel")
    helix = await serve(agent_that_calls(*calls, tools=[tool(fail, timeout=60)]))

    await turn(helix, "a")

    assert [(r.error_code, r.text) for r in await results(helix)] == [
        ("tool_error", "TimeoutError"),
        ("tool_error", "CancelledError"),
    ]


@pytest.mark.durable
async def test_a_timeout_says_whether_the_outcome_is_known(serve):
    released = threading.Event()

    @tool(timeout=0.05)
    def pay(ctx: ToolContext[Ledger]) -> None:
        ctx.state.credits += 5
        released.wait()

    @tool(timeout=0.05, idempotent=True)
    async def look() -> None:
        await asyncio.Event().wait()

    agent = agent_that_calls(call("pay"), call("look"), tools=[pay, look], state=Ledger)
    helix = await serve(agent)

    assert (await turn(helix, "a")).output == "done"
    released.set()

    paid, looked = await results(helix)
    assert (paid.error_code, "outcome is unknown" in paid.text) == ("timeout", True)
    assert (looked.error_code, "safe to repeat" in looked.text) == ("timeout", True)
    assert (await state(helix))["credits"] == 0


async def test_arguments_and_results_are_typed(serve):
    class Trip(BaseModel):
        day: date

    def book(trip: Trip, seats: int = 1) -> Trip:
        return Trip(day=trip.day.replace(day=trip.day.day + seats))

    helix = await serve(agent_that_calls(call("book", trip={"day": "2030-01-01"}), tools=[book]))

    await turn(helix, "a")

    assert [result.value for result in await results(helix)] == [{"day": "2030-01-02"}]


@needs_temporal
@on("sqlite")
async def test_a_blocking_tool_outlasts_ten_heartbeat_timeouts_and_stalls_nobody(serve):
    runs, released = [], threading.Event()

    def block() -> str:
        runs.append(released.wait())
        return "finally"

    quick = Agent("quick", model=ScriptedModel("hi"))
    slow = agent_that_calls(call("block"), tools=[block])
    helix = await serve(slow, quick, timing={"heartbeat_timeout": 1.5})
    run = await helix.execute("a", "go", session_id="s")

    assert (await turn(helix, "quick", session_id="other")).output == "hi"
    await asyncio.sleep(15)  # The tool's duration is the input.
    released.set()

    await run.result()
    assert (runs, [result.text for result in await results(helix)]) == ([True], ["finally"])


@pytest.mark.durable
@pytest.mark.parametrize("lost", [b"tool_start", b"tool_end"])
async def test_a_lost_acknowledgement_neither_repeats_nor_loses_a_call(serve, store_url, lost):
    def credit(ctx: ToolContext[Ledger]) -> int:
        ctx.state.credits += 5
        runs.append(1)
        return len(runs)

    store, runs = Faulty(store_url), []
    helix = await serve(agent_that_calls(call("credit"), tools=[credit], state=Ledger), store=store)
    store.lose_acknowledgement(lost)

    await turn(helix, "a")

    assert (await transcript(helix))[2:] == ["credit -> 1", "assistant: done"]
    assert ((await state(helix))["credits"], store.after) == (5, {})


@pytest.mark.durable
async def test_the_reply_is_stored_before_its_tool_starts(serve):
    async def look() -> list[str]:
        return await transcript(helix)

    helix = await serve(agent_that_calls(call("look"), tools=[look]))

    await turn(helix, "a")

    assert [result.value for result in await results(helix)] == [["user: go", "assistant: look()"]]


def where() -> list:
    return [activity.info().is_local, activity.info().task_queue]


@needs_temporal
@on("sqlite")
async def test_each_call_is_one_activity_and_a_plain_answer_needs_no_other(serve):
    helix = await serve(agent_that_calls(call("where"), call("where"), tools=[where]))
    run = await helix.execute("a", "go")

    [history] = await histories(helix, run.workflow_id)

    names = [name for name, _ in scheduled(history)]
    assert names == ["run_llm_step", "run_tool_call", "run_tool_call", "run_llm_step"]
    assert local_activities(history) == 0


@needs_temporal
@on("sqlite")
async def test_three_local_tools_share_one_local_activity_and_replay(serve):
    helix = await serve(agent_that_calls(*[call("where")] * 3, tools=[tool(where, local=True)]))
    run = await helix.execute("a", "go", session_id="s")

    [history] = await histories(helix, run.workflow_id)

    assert [result.value[0] for result in await results(helix)] == [True] * 3
    assert (local_activities(history), len(scheduled(history))) == (1, 2)
    await replay(history)


async def test_a_tool_runs_on_the_workers_of_its_task_queue(serve, services, tmp_path):
    queue = f"gpu-{tmp_path}"
    agent = agent_that_calls(call("where"), tools=[tool(where, task_queue=queue)], local=True)
    helix = await serve(agent)

    async with Worker([agent], task_queue=queue, **services) as worker:
        await turn(helix, "a")

    assert [result.value for result in await results(helix)] == [[False, queue]]
    assert worker.version is None


@on("sqlite")
async def test_a_call_waits_for_a_busy_queue_but_not_for_an_empty_one(serve, services, tmp_path):
    gate, queue = Gate(), f"gpu-{tmp_path}"
    tools = [
        tool(gate.pass_through, name="busy", task_queue=queue),
        tool(where, task_queue=f"nowhere-{tmp_path}"),
    ]
    agent = agent_that_calls(call("busy"), call("busy"), call("where"), tools=tools)
    helix = await serve(agent, timing={"queue_timeout": 1})

    async with Worker([agent], task_queue=queue, max_concurrent_activities=1, **services):
        run = await helix.execute("a", "go", session_id="s")
        async for event in run.events():
            if event.type == "tool_end":
                gate.open()

    answers = await results(helix)
    assert [result.error_code for result in answers] == [None, None, "no_worker"]
    assert "did not run" in answers[2].text


@needs_temporal
@on("sqlite")
async def test_a_local_agent_s_step_is_one_local_activity(serve):
    helix = await serve(agent_that_calls(*[call("where")] * 3, tools=[where], local=True))
    run = await helix.execute("a", "go", session_id="s")

    [history] = await histories(helix, run.workflow_id)

    assert [result.value[0] for result in await results(helix)] == [True] * 3
    assert (local_activities(history), scheduled(history)) == (2, [])
    await replay(history)


@needs_temporal
@on("sqlite")
async def test_a_local_call_runs_beside_an_ordinary_one(serve):
    gate = Gate()
    tools = [tool(gate.pass_through, name="near", local=True), tool(gate.pass_through, name="far")]
    helix = await serve(agent_that_calls(call("near"), call("far"), tools=tools))
    run = await helix.execute("a", "go")

    await gate.reached(2)
    gate.open()

    assert local_activities(*await histories(helix, run.workflow_id)) == 0


@on("sqlite")
async def test_aliased_fields_keep_their_values_between_calls(serve):
    class Account(BaseModel):
        read: int = Field(0, validation_alias="r")
        written: int = Field(0, serialization_alias="w")

    def bump(ctx: ToolContext[Account]) -> None:
        ctx.state.read += 1
        ctx.state.written += 1

    agent = agent_that_calls(call("bump"), call("bump"), tools=[bump], state=Account)
    helix = await serve(agent)

    with pytest.raises(HelixError, match="raed: Extra inputs"):
        await turn(helix, agent, state={"raed": 5})
    await turn(helix, agent, state={"read": 5})

    assert await state(helix) == {"read": 7, "written": 2}


@on("sqlite")
async def test_a_key_in_a_tool_s_exception_goes_no_further(serve, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_API_KEY", key := f"sk-{'k' * 20}")

    def fail() -> None:
        raise ValueError(f"Sent {key} and Bearer {'t' * 20}.")

    helix = await serve(agent_that_calls(call("fail"), tools=[fail]))

    await turn(helix, "a")

    assert (await results(helix))[0].text == "ValueError: Sent *** and Bearer ***"
    assert key not in caplog.text


@on("postgres")
async def test_a_tool_worker_on_another_store_is_named_as_the_cause(serve, services, sqlite_url):
    agent = agent_that_calls(call("where"), tools=[tool(where, task_queue=sqlite_url)])
    helix = await serve(agent)

    async with Worker([agent], task_queue=sqlite_url, **services | {"store": sqlite_url}):
        assert "another store" in (await turn(helix, "a")).error.message
