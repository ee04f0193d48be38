"""Mishaps of production that cross several features: imports, deaths, replicas and long waits."""

import asyncio
from itertools import count

import httpx2
import pytest

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel
from helix_workers import Timing, local
from helix_workers.server import create_app
from tests.support.looking import pause, results, transcript, turn
from tests.support.stores import on
from tests.support.waiting import Gate, eventually
from tests.support.wire import ANTHROPIC, Call, Reply, Thinking


@on("sqlite")
async def test_an_app_s_import_runs_once_and_never_in_a_workflow(fleet, client, effects):
    await fleet.start("heavy")
    helix = await client()

    for agent in "heavy", "local-heavy":
        assert (await turn(helix, agent, session_id=agent)).output == "A cat."

    assert effects.lines == ["imported"]


@on("sqlite")
async def test_a_message_after_a_worker_died_mid_call_leaves_no_call_unanswered(
    wire, fleet, client, effects
):
    wire.script(Reply(Call("charge", {"hang": True})), "Hello.")
    timing = {"heartbeat_timeout": 2, "retry_delay": 0.01}
    worker, helix = await fleet.start("shop", timing=timing), await client()
    await helix.execute("shop", "buy", session_id="s")
    await eventually(lambda: effects.lines)
    await fleet.kill(worker)

    run = await helix.execute("shop", "Are you there?", session_id="s", if_busy="interrupt")
    await fleet.start("shop", timing=timing)

    assert (await run.result()).output == "Hello."
    # The stand-in rejects a call with no result, as the provider does.
    assert [request.rejection for request in wire.requests if request.rejection] == []
    assert wire.requests[-1].conversation[-1].text.endswith("Are you there?")
    [result] = await results(helix)
    assert result.error_code == "run_stopped"
    assert "The outcome is unknown" in result.text
    assert effects.lines == ["charge"]


@pytest.mark.durable
@on("sqlite")
async def test_another_worker_sends_the_signature_back_and_repeats_no_finished_call(serving, wire):
    ran = []

    def look() -> str:
        ran.append("look")
        return "seen"

    @tool(approval=True)
    def refund() -> str:
        ran.append("refund")
        return "refunded"

    thinking = Thinking("hmm " * 3000, signature="c2lnbmVk+/=" * 900)
    wire.script(Reply(thinking, Call("look"), Call("refund")), "done")
    agents = [Agent("a", model=ANTHROPIC, tools=[look, refund])]
    async with serving(agents, timing=Timing(grace=0)) as first:
        _, [call_id] = await pause(first)
    assert (ran, len(wire.requests)) == (["look"], 1)

    async with serving(agents, timing=Timing(grace=0)) as second:
        answered = await second.session("s").approve(call_id)
        assert (await answered.run.result()).output == "done"

    assert ran == ["look", "refund"]
    assert wire.requests[1].conversation[1].thinking == [thinking]


@pytest.mark.durable
@on("sqlite")
async def test_one_message_sent_to_two_servers_with_one_key_has_one_run_and_one_reply(serve):
    gate = Gate()
    agent = Agent("a", model=ScriptedModel(gate.then("Hello.")))
    replicas = [await serve(agent), await serve(agent)]
    body = {"agent": "a", "message": "hi", "session_id": "s", "idempotency_key": "k"}

    async def send(helix):
        transport = httpx2.ASGITransport(create_app(helix))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
            response = await http.post("/api/sessions", json=body)
        return response.status_code, response.json().get("run_id")

    sent = await asyncio.gather(*map(send, replicas))
    gate.open()

    run = await replicas[0].session("s").run()
    await run.result()
    assert sent == [(202, run.id)] * 2
    assert len(await replicas[1].session("s").runs()) == len(agent.model.requests) == 1
    assert await transcript(replicas[1]) == ["user: hi", "assistant: Hello."]


@pytest.mark.parametrize("misses", [1, 2])
async def test_a_session_that_another_server_creates_meanwhile_is_found(misses, monkeypatch):
    agent = Agent("a", model=ScriptedModel("Hello."))
    body = {"agent": "a", "message": "hi", "session_id": "s", "idempotency_key": "k"}
    async with local([agent], engine="process", store="memory") as helix:
        transport = httpx2.ASGITransport(create_app(helix))
        http = httpx2.AsyncClient(transport=transport, base_url="http://localhost")
        find, reads, sent = helix.store.transactor.find, count(1), []

        async def overtaken(session_id):
            found = await find(session_id)
            if next(reads) == misses:
                sent.append(asyncio.create_task(http.post("/api/sessions", json=body)))
                await asyncio.wait(sent)
            return found

        monkeypatch.setattr(helix.store.transactor, "find", overtaken)
        async with http:
            slow = await http.post("/api/sessions", json=body)

        assert (slow.status_code, slow.json()) == (202, sent[0].result().json())
