"""Sessions and runs: starting turns, idempotency, and refusals."""

import asyncio
import re

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, AgentAlreadyRunningError, HelixError, SessionNotFoundError
from helix_temporal.testing import ScriptedModel, call
from tests.support.engines import ended
from tests.support.looking import events, snapshot, transcript, turn
from tests.support.stores import Faulty
from tests.support.waiting import Gate


class Tally(BaseModel):
    count: int = 3


def echo_agent(**options):
    model = ScriptedModel(lambda request: f"re {request.messages[-1].text}")
    return Agent("echo", model=model, **options)


@pytest.mark.durable
async def test_a_turn_completes_and_the_next_continues_the_session(serve):
    helix = await serve(agent := echo_agent())

    first = await turn(helix, agent, "one")
    second = await turn(helix, "echo", "two")

    assert (first.status, first.output, first.error) == ("completed", "re one", None)
    assert second.output == "re two"
    assert await transcript(helix) == [
        *("user: one", "assistant: re one"),
        *("user: two", "assistant: re two"),
    ]
    info = await helix.session("s").info()
    assert (info.status, info.version, info.message_count) == ("completed", 4, 4)
    assert info.usage == first.usage + second.usage
    assert [run.status for run in await helix.session("s").runs()] == ["completed"] * 2
    assert [c.message_count for c in await helix.session("s").checkpoints()] == [0, 2, 4]


@pytest.mark.durable
async def test_workflow_ids_are_fenced_by_the_session_version(serve):
    helix = await serve(echo_agent())
    await turn(helix, "echo")
    await turn(helix, "echo")

    first, second = await helix.session("s").runs()

    assert re.fullmatch(r"agent__echo__s__[0-9a-f]{12}__turn-1", first.workflow_id)
    assert second.workflow_id == first.workflow_id.replace("turn-1", "turn-3")
    assert await ended(helix, second.workflow_id) == "completed"


async def test_a_session_without_an_id_gets_one(serve):
    helix = await serve(echo_agent())

    runs = [await helix.execute("echo", "hi") for _ in range(2)]

    assert {s.id for s in await helix.sessions()} == {run.session_id for run in runs}
    assert runs[0].session_id != runs[1].session_id


@pytest.mark.parametrize("odd", ["a/b:c {x} '; --%", "\x00\ud800", "\ud83d\ude00", "é" * 100])
async def test_ids_and_text_are_data(serve, odd):
    helix = await serve(echo_agent())

    run = await helix.execute("echo", f"<{odd}>", session_id=odd, idempotency_key=odd)

    assert (await run.result()).output == f"re <{odd}>"
    assert len(run.workflow_id.encode()) <= 255
    assert await ended(helix, run.workflow_id) == "completed"


async def test_a_message_to_a_running_session_is_refused_and_changes_nothing(serve):
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel(gate.then("done"))))
    run = await helix.execute("a", "one", session_id="s")
    await gate.reached()
    before = await snapshot(helix)

    for refused in (helix.execute("a", "two", session_id="s"), helix.session("s").resume()):
        with pytest.raises(AgentAlreadyRunningError) as refusal:
            await refused
        assert (refusal.value.code, refusal.value.category) == ("state_already_running", "state")

    assert await snapshot(helix) == before
    assert (await helix.session("s").info()).status == "active"
    gate.open()
    assert (await run.result()).output == "done"


@pytest.mark.durable
async def test_of_concurrent_messages_exactly_one_starts_a_run(serve, client):
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel(gate.then("done"))))
    clients = [await client() for _ in range(4)]

    outcomes = await asyncio.gather(
        *(c.execute("a", "hi", session_id="s") for c in clients * 2), return_exceptions=True
    )
    gate.open()

    assert sum(isinstance(outcome, AgentAlreadyRunningError) for outcome in outcomes) == 7
    await (await helix.session("s").run()).result()
    assert await transcript(helix) == ["user: hi", "assistant: done"]


@pytest.mark.durable
async def test_one_key_gives_one_run_however_it_is_sent(serve, client):
    agent = echo_agent()
    clients = [await serve(agent), await serve(agent), await client()]

    def send(helix):
        return helix.execute("echo", "hi", session_id="s", idempotency_key="k")

    runs = await asyncio.gather(*map(send, clients * 3))
    await runs[0].result()
    await turn(clients[0], "echo", "later")
    runs.append(await send(clients[2]))

    assert len({run.id for run in runs}) == 1
    assert {(await run.result()).output for run in runs} == {"re hi"}
    assert len(agent.model.requests) == 2


async def test_a_key_with_another_message_is_refused(serve):
    helix = await serve(echo_agent())
    await turn(helix, "echo", "one", idempotency_key="k")
    before = await snapshot(helix)

    with pytest.raises(HelixError, match="another message") as refusal:
        await turn(helix, "echo", "two", idempotency_key="k")

    assert refusal.value.code == "validation_error"
    assert await snapshot(helix) == before


@pytest.mark.durable
async def test_a_start_whose_acknowledgement_is_lost_counts_once(serve, store_url):
    store = Faulty(store_url)
    helix = await serve(echo_agent(), store=store)
    store.lose_acknowledgement(b"run_started")

    assert (await turn(helix, "echo", "hi")).output == "re hi"
    assert await transcript(helix) == ["user: hi", "assistant: re hi"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"message": ""}, "validation_error"),
        ({"message": " \n"}, "validation_error"),
        ({"message": None}, "validation_error"),
        ({"session_id": ""}, "validation_error"),
        ({"session_id": "x" * 201}, "validation_limit_exceeded"),
        ({"idempotency_key": ""}, "validation_error"),
        ({"state": [1]}, "validation_error"),
        ({"agent": "nobody"}, "validation_unknown_agent"),
    ],
)
async def test_bad_input_is_refused_and_creates_nothing(serve, arguments, code):
    helix = await serve(echo_agent())

    with pytest.raises(HelixError) as refusal:
        await helix.execute(**{"agent": "echo", "message": "hi"} | arguments)

    assert refusal.value.code == code
    assert await helix.sessions() == []


async def test_a_session_stays_with_its_agent(serve):
    helix = await serve(echo_agent(), Agent("other", model=ScriptedModel("hi")))
    await turn(helix, "echo")

    with pytest.raises(HelixError, match="belongs to agent 'echo'"):
        await turn(helix, "other")


async def test_a_missing_session_says_so(serve):
    session = (await serve(echo_agent())).session("nope")

    for read in (session.info, session.messages, session.runs, session.run, session.resume):
        with pytest.raises(SessionNotFoundError):
            await read()


async def test_resume_on_a_finished_session_gives_its_run_and_keeps_a_message(serve):
    helix = await serve(echo_agent())
    run = await helix.execute("echo", "one", session_id="s")
    await run.result()
    before = await snapshot(helix)

    assert (await helix.session("s").resume()).id == run.id
    assert await snapshot(helix) == before
    assert (await (await helix.session("s").resume(message="two")).result()).output == "re two"


async def test_a_session_starts_with_the_default_state_or_the_one_given(serve):
    helix = await serve(agent := echo_agent(state=Tally))

    await turn(helix, agent, session_id="object")
    await turn(helix, "echo", session_id="name")
    await turn(helix, agent, session_id="given", state=Tally(count=9))

    states = [(await helix.session(s).info()).state for s in ("object", "name", "given")]
    assert states == [{"count": 3}, {"count": 3}, {"count": 9}]


async def test_a_state_that_does_not_fit_fails_the_run_before_any_request(serve):
    helix = await serve(agent := echo_agent(state=Tally))

    result = await turn(helix, "echo", state={"count": "many"})

    assert (result.status, result.error.code) == ("failed", "state_schema_mismatch")
    assert agent.model.requests == []


async def test_max_steps_fails_the_run_and_a_new_message_goes_on(serve):
    def tick() -> str:
        return "tock"

    model = ScriptedModel(call("tick"), call("tick"), "done")
    helix = await serve(Agent("a", model=model, tools=[tick], max_steps=2))

    run = await helix.execute("a", "go", session_id="s")
    result = await run.result()

    assert (result.status, result.error.code) == ("failed", "framework_max_steps")
    assert (await events(run))[-1].error == result.error
    assert (await helix.session("s").checkpoints())[-1].kind == "forced_end"
    assert await ended(helix, run.workflow_id) == "failed"
    assert (await turn(helix, "a", "more")).output == "done"
    assert (await helix.session("s").info()).error is None
