"""What a step asks of the store, and that the record of the last commit can't mislead."""

import asyncio

import pytest

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import transcript, turn
from tests.support.stores import Faulty
from tests.support.waiting import Gate


def wave() -> str:
    return "hello"


@pytest.mark.parametrize(("quick", "commits", "wakes"), [(0, 4, 3), (3600, 3, 2)])
async def test_a_further_step_costs_a_few_commits_and_no_read_of_the_history(
    helix_serve, monkeypatch, quick, commits, wakes
):
    monkeypatch.setattr("helix_activities.runtime.quick_tools.QUICK", quick)

    async def calls_for(steps):
        backend = Faulty("memory")
        model = ScriptedModel(*[call("wave")] * steps, "done")
        await turn(await helix_serve(Agent("a", model=model, tools=[wave]), store=backend), "a")
        return backend.calls

    more = await calls_for(21) - await calls_for(1)

    per_step = {name: round(count / 20) for name, count in more.items() if count >= 10}
    assert per_step == {"commit": commits, "wake": wakes}


async def test_a_retry_and_a_branch_read_no_more_than_they_use(helix_serve):
    helix = await helix_serve(Agent("a", model=ScriptedModel(Gate().then("never"))))
    await helix.execute("a", "go", session_id="s")
    await (session := helix.session("s")).cancel()
    transactor, loads, test = helix.store.transactor, [], asyncio.current_task()
    load = transactor.load

    async def noting(session_id):
        if session_id == "s" and asyncio.current_task() is test:
            loads.append(session_id)
        return await load(session_id)

    transactor.load = noting
    await session.branch()
    await session.retry()

    assert len(loads) == 2


async def test_a_session_whose_id_helix_makes_is_not_looked_for(helix_serve):
    helix = await helix_serve(Agent("a", model=ScriptedModel("done")), store=Faulty("memory"))
    transactor, missing = helix.store.transactor, []
    find = transactor.find

    async def noting_misses(session_id):
        if not (found := await find(session_id)):
            missing.append(session_id)
        return found

    transactor.find = noting_misses
    for session_id in (None, "given"):
        run = await helix.execute("a", "go", session_id=session_id)
        assert (await run.result()).output == "done"

    assert missing == ["given"]


@pytest.mark.durable
async def test_a_worker_sees_what_another_process_wrote_since_its_last_commit(serve, client):
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel(gate.then("one"), "two")))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    await (other := await client())._dispatcher.commit("s", lambda tx: tx.update(title="Theirs"))
    gate.open()
    await run.result()

    assert (await other.session("s").info()).title == "Theirs"
    assert await transcript(other) == ["user: go", "assistant: one"]
