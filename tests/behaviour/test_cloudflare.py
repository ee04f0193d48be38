"""What is true of the Cloudflare engine alone: what travels, and what outlasts a request."""

import asyncio
import json
from functools import partial

import pytest

from helix_temporal import Agent, connect, tool
from helix_temporal.engine.cloudflare.commands import Sleep, Start
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from helix_workers.cloudflare.calls import Calls
from tests.support.engines import ended, engine_options
from tests.support.looking import results, transcript, turn
from tests.support.stores import in_full, on
from tests.support.waiting import Gate, eventually
from tests.support.wire import ANTHROPIC, Call, HttpError, Reply

pytestmark = pytest.mark.cloudflare

QUICK = {"heartbeat_timeout": 2}
SECRET = "quince-jelly"


@pytest.fixture
def store_url(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def services(store_url, request):
    if store_url.startswith("sqlite"):
        return {**engine_options("cloudflare", request), "store": store_url}
    return {"engine": "cloudflare", "store": store_url}  # The store's Worker is the engine's too.


@pytest.fixture
def serving(services):
    return partial(local, **services)


@pytest.fixture
def client(services, stack):
    return lambda: stack.enter_async_context(connect(**services))


@pytest.fixture
def traffic(monkeypatch):
    """Each call that a worker in this process has answered, with its answer."""
    seen, answer = [], Calls.answer

    async def recording(calls, call):
        seen.append((call, given := await answer(calls, call)))
        return given

    monkeypatch.setattr(Calls, "answer", recording)
    return seen


async def workflow_of(helix, session_id="s"):
    return (await helix.store.transactor.load(session_id)).run.workflow_id


def echo(text: str) -> str:
    return text


@on("do", in_full("d1"))
async def test_a_turn_with_a_tool_an_approval_a_killed_worker_and_a_rewind(
    wire, fleet, client, effects
):
    wire.script(
        *(Reply(Call("charge")), Reply(Call("refund")), Reply(Call("charge", {"hang": True}))),
        *("Done.", "Done again."),
    )
    doomed, helix = await fleet.start("shop", timing=QUICK), await client()
    session = helix.session("s")
    [refund] = (await turn(helix, "shop", "buy")).pending
    assert await ended(helix, await workflow_of(helix)) == "completed"

    run = (await session.approve(refund.call_id)).run
    await eventually(lambda: len(effects.lines) == 3)
    approved = (await session.checkpoints())[-1]
    await fleet.kill(doomed)
    await fleet.start("shop", timing=QUICK)

    assert (await run.result()).output == "Done."
    assert [result.error_code for result in await results(helix)] == [None, None, "outcome_unknown"]

    await session.rewind(approved.id)

    assert (await turn(helix, "shop", "again")).output == "Done again."
    assert await transcript(helix) == [
        *("user: buy", "assistant: charge()", "charge -> charged"),
        *("assistant: refund()", "refund -> refunded", "user: again", "assistant: Done again."),
    ]
    assert (effects.lines, len(wire.requests)) == (["charge", "refund", "charge"], 5)


async def test_nothing_of_the_conversation_reaches_cloudflare(serve, services, traffic, stack):
    def fail(request):
        raise ValueError(SECRET)

    tools = [echo, tool(echo, name="far", task_queue="far")]
    child = Agent("child", model=ScriptedModel(SECRET))
    calls = [call(name, text=SECRET) for name in ("echo", "far")]
    model = ScriptedModel([*calls, call("subagent__child", message=SECRET)], SECRET, fail)
    agent = Agent("a", model=model, tools=tools, subagents=[child], instructions=SECRET)
    helix = await serve(agent)
    await stack.enter_async_context(Worker([agent], task_queue="far", **services))

    assert (await turn(helix, "a", SECRET, owner=SECRET)).output == SECRET
    assert (await turn(helix, "a", SECRET, owner=SECRET)).status == "failed"

    assert await ended(helix, await workflow_of(helix)) == "failed"
    assert {call.kind for call, _ in traffic} == {"turn", "call"}
    assert {answer.command.do for _, answer in traffic} == {"run", "wait", "end"}
    assert SECRET not in str(traffic)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("steps", [3, in_full(120)])
async def test_a_step_is_one_call_and_its_cursor_does_not_grow(serve, traffic, steps, width):
    model = ScriptedModel(*[[call("echo", text="hi")] * width] * steps, "done")
    helix = await serve(Agent("a", model=model, tools=[echo], max_steps=steps + 1))

    assert (await turn(helix, "a")).output == "done"

    await ended(helix, await workflow_of(helix))
    assert [answer.command.do for _, answer in traffic] == ["run"] * steps + ["end"]
    sizes = [len(answer.cursor) for _, answer in traffic[:-1]]
    assert max(sizes) - min(sizes) < 10


async def test_a_step_outlasts_the_calls_that_ask_for_it(serve, traffic, monkeypatch):
    monkeypatch.setattr("helix_workers.cloudflare.calls.HOLD", 0.05)
    thinking, working = Gate(), Gate()
    model = ScriptedModel(thinking.then(call("pass_through")), "done")
    helix = await serve(Agent("a", model=model, tools=[working.pass_through]))
    run = await helix.execute("a", "go", session_id="s")

    for gate in (thinking, working):
        await gate.reached()
        traffic.clear()
        await eventually(lambda: len(traffic) >= 3)
        gate.open()

    assert (await run.result()).output == "done"
    assert (thinking.arrivals, working.arrivals, len(model.requests)) == (1, 1, 2)


@pytest.mark.full
async def test_a_step_and_a_parent_that_waits_outlast_the_death_of_their_driver(serve, miniflare):
    gate = Gate()
    working = ScriptedModel(call("pass_through"), "worked")
    child = Agent("child", model=working, tools=[gate.pass_through])
    model = ScriptedModel(call("subagent__child", message="go"), "done")
    helix = await serve(Agent("a", model=model, subagents=[child]))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    await asyncio.to_thread(miniflare.restart)
    gate.open()

    assert (await run.result()).output == "done"
    assert (gate.arrivals, gate.cancellations, len(working.requests)) == (1, 0, 2)


@pytest.mark.full
async def test_any_call_may_come_again_to_a_worker_that_remembers_nothing(serve, monkeypatch):
    effects, answer = [], Calls.answer

    async def twice(calls, call):
        await answer(calls, call)
        return await answer(calls, call)

    def charge(order: int) -> str:
        effects.append(order)
        return "charged"

    monkeypatch.setattr(Calls, "answer", twice)
    child = Agent("child", model=ScriptedModel(call("charge", order=3), "ok"), tools=[charge])
    beside = [call("charge", order=2), call("subagent__child", message="go")]
    model = ScriptedModel(call("charge", order=1), beside, "done")
    helix = await serve(Agent("a", model=model, tools=[charge], subagents=[child]))

    assert (await turn(helix, "a")).output == "done"
    assert (sorted(effects), len(model.requests), len(child.model.requests)) == ([1, 2, 3], 3, 2)


@pytest.mark.full
async def test_the_driver_sleeps_through_a_long_wait_for_a_retry(serve, wire, traffic, monkeypatch):
    monkeypatch.setattr("helix_workflows.cloudflare.scheduler.HOLD", 0.001)
    wire.script(*[HttpError(503)] * 3, "done")
    helix = await serve(Agent("a", model=ANTHROPIC), timing={"retry_delay": 0.1})

    assert (await turn(helix, "a")).output == "done"

    sleeps = [answer for _, answer in traffic if isinstance(answer.command, Sleep)]
    assert len(sleeps) >= 3
    assert sleeps[-1].retrying.attempt == len(sleeps) + 1


@pytest.mark.full
async def test_a_stopping_worker_leaves_its_run_to_the_next(services, client):
    gate = Gate()
    model = ScriptedModel(call("pass_through"), "done")
    agent = Agent("a", model=model, tools=[tool(gate.pass_through, idempotent=True)])
    worker, helix = partial(Worker, [agent], version="v1", **services), await client()
    async with worker(timing=Timing(grace=0)):
        run = await helix.execute("a", "go", session_id="s")
        await gate.reached()

    assert [stuck.cause for stuck in await helix.deploy.stuck()] == ["no_worker"]
    gate.open()
    async with worker():
        assert (await run.result()).output == "done"


@pytest.mark.full
async def test_an_input_from_another_release_fails_the_run(services, client, stack, monkeypatch):
    worker = await stack.enter_async_context(
        Worker([Agent("a", model=ScriptedModel())], **services)
    )
    helix = await client()

    async def start_turn(workflow_id, turn):
        text = json.dumps(turn.to_wire() | {"protocol": 99})
        start = Start(id=workflow_id, kind="turn", queue=worker.task_queue, input=text)
        return await helix._dispatcher.engine.start(start)

    monkeypatch.setattr(helix._dispatcher.engine, "start_turn", start_turn)

    assert (await turn(helix, "a")).error.code == "framework_payload_version"
