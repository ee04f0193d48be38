"""The commit that closes a quick step begins the next request."""

from uuid import uuid4

import pytest

from helix_activities.runtime import early_attempts, quick_tools
from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from tests.support.looking import events, outline, turn
from tests.support.stores import Faulty
from tests.support.waiting import Gate, eventually


def wave() -> str:
    return "hello"


@pytest.fixture(autouse=True)
def _prompt_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr(quick_tools, "QUICK", 3600)
    monkeypatch.setattr(early_attempts, "FRESH_FOR", 3600)


async def test_a_further_step_costs_two_commits_and_no_read():
    async def calls_for(steps):
        backend = Faulty("memory")
        model = ScriptedModel(*[call("wave")] * steps, "done")
        agent = Agent("a", model=model, tools=[wave])
        async with local([agent], engine="process", store=backend) as helix:
            assert (await turn(helix, "a")).output == "done"
        return backend.calls

    more = await calls_for(21) - await calls_for(1)

    per_step = {name: round(count / 20) for name, count in more.items() if count >= 10}
    assert per_step == {"commit": 2, "wake": 2}


@pytest.mark.parametrize("news", ["interrupt", "steer"])
async def test_what_comes_while_the_next_step_waits_for_a_slot_is_heeded(news):
    in_tool, in_rival = Gate(), Gate()

    async def pause() -> str:
        await in_tool.pass_through()
        return "done"

    model = ScriptedModel(call("pause"), "bye")
    agents = [
        Agent("a", model=model, tools=[pause]),
        Agent("rival", model=ScriptedModel(in_rival.then("one"), "two")),
    ]
    async with Worker(
        agents, engine="process", store="memory", max_concurrent_activities=1
    ) as worker:
        helix = worker.client()
        run = await helix.execute("a", "go", session_id="s")
        await in_tool.reached()
        rival = await helix.execute("rival", "go")
        in_tool.open()
        await in_rival.reached()
        assert (await helix.store.transactor.load("s")).streaming == 2

        if news == "interrupt":
            await run.interrupt()
        else:
            await helix.execute("a", "left", session_id="s", if_busy="steer")
        in_rival.open()
        await rival.result()
        await run.result()
        await turn(helix, "rival", session_id="last")  # The step has had its slot by now.

        if news == "interrupt":
            assert len(model.requests) == 1
        else:
            assert [outline(each.messages)[-1] for each in model.requests[1:]] == ["user: left"]
            assert "step_reset" not in [event.type async for event in run.events()]


@pytest.mark.parametrize("is_local", [False, True])
async def test_a_further_step_costs_two_commits_on_temporal_too(temporal_address, is_local):
    backend = Faulty("memory")
    model = ScriptedModel(*[call("wave")] * 8, "done")
    agent, commits = Agent("a", model=model, tools=[wave], local=is_local), []
    async with local([agent], temporal=temporal_address, store=backend) as helix:
        helix.store.transactor.observers.append(commits.append)
        assert (await turn(helix, "a")).output == "done"

    closing = [tx for tx in commits if tx.before.head.step and not tx.head.step]
    begun = [tx.session.streaming for tx in closing]
    assert begun == [2 if is_local else None, *range(3, 10)]
    assert sum(tx.session.attempt_count > tx.before.attempt_count for tx in commits) == 9


@pytest.mark.parametrize("ending", ["another worker takes it", "it waits too long"])
async def test_a_request_that_was_begun_and_never_made_is_no_crash(
    temporal_address, sqlite_url, stack, monkeypatch, ending
):
    in_model, in_rival = Gate(), Gate()
    model = ScriptedModel(call("wave"), in_model.then(call("wave")), "bye")
    agents = [
        Agent("a", model=model, tools=[wave]),
        Agent("rival", model=ScriptedModel(in_rival.then("one"))),
    ]
    if ending == "it waits too long":
        monkeypatch.setattr(early_attempts, "FRESH_FOR", 0.01)
    options = {"temporal": temporal_address, "store": sqlite_url, "app": uuid4().hex}
    first = await stack.enter_async_context(Worker(agents, max_concurrent_activities=1, **options))
    helix = first.client()
    run = await helix.execute("a", "go", session_id="s")
    await in_model.reached()
    rival = await helix.execute("rival", "go")

    async def rival_is_queued():
        return (await helix._dispatcher.engine.describe(rival.workflow_id)).activities

    async def is_withdrawn():
        return (await helix.store.transactor.load("s")).streaming is None

    await eventually(rival_is_queued)
    in_model.open()
    await in_rival.reached()
    if ending == "it waits too long":
        await eventually(is_withdrawn)
        assert first._context.early_attempts.is_paused
    else:
        assert not await is_withdrawn()
        await stack.enter_async_context(Worker(agents, **options))
        await run.result()
    in_rival.open()

    assert (await run.result()).output == "bye"
    assert [request.attempt for request in model.requests] == [1, 1, 1]
    assert await events(run, "step_reset") == []


async def test_a_worker_that_stops_between_two_steps_withdraws_its_request(sqlite_url):
    in_tool, in_rival = Gate(), Gate()

    async def pause() -> None:
        await in_tool.pass_through()

    model = ScriptedModel(call("pause"), "bye")
    agents = [
        Agent("a", model=model, tools=[pause]),
        Agent("rival", model=ScriptedModel(in_rival.then("one"))),
    ]
    options = {"engine": "process", "store": sqlite_url, "timing": Timing(grace=0)}
    async with Worker(agents, max_concurrent_activities=1, **options) as worker:
        helix = worker.client()
        await helix.execute("a", "go", session_id="s")
        await in_tool.reached()
        await helix.execute("rival", "go")
        in_tool.open()
        await in_rival.reached()
        assert (await helix.store.transactor.load("s")).streaming == 2

    in_rival.open()
    async with Worker(agents, **options) as worker:
        run = await worker.client().session("s").run()
        assert (await run.result()).output == "bye"
        assert await events(run, "step_reset") == []
    assert [request.attempt for request in model.requests] == [1, 1]


async def test_a_plain_answer_costs_two_commits_beside_its_worker():
    backend, agent = Faulty("memory"), Agent("a", model=ScriptedModel("one", "two"))
    async with local([agent], engine="process", store=backend) as helix:
        assert (await turn(helix, "a")).output == "one"
        before = backend.calls["commit"]
        assert (await turn(helix, "a")).output == "two"
        assert backend.calls["commit"] - before == 2


async def test_a_run_that_must_wait_for_a_slot_begins_no_request_meanwhile():
    gate = Gate()
    agents = [
        Agent("a", model=ScriptedModel("hi")),
        Agent("b", model=ScriptedModel(gate.then("x"))),
    ]
    async with Worker(
        agents, engine="process", store="memory", max_concurrent_activities=1
    ) as worker:
        helix = worker.client()
        await helix.execute("b", "go")
        await gate.reached()
        run = await helix.execute("a", "go", session_id="s")
        assert (await helix.store.transactor.load("s")).streaming is None
        gate.open()
        assert (await run.result()).output == "hi"
