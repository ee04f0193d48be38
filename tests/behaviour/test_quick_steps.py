"""A call of a tool that has been quick runs in the model's activity, with the same guarantees."""

import json
from uuid import uuid4

import pytest
from pydantic import BaseModel
from temporalio import activity

from helix_activities.runtime import quick_tools
from helix_temporal import Agent, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker
from tests.support.looking import histories, results, scheduled, turn
from tests.support.stores import on
from tests.support.waiting import Gate, eventually
from tests.support.wire import Call, Reply

pytestmark = [pytest.mark.needs_temporal, on("sqlite")]

OWN, SHARED = "run_tool_call", "run_llm_step"


@pytest.fixture(autouse=True)
def _quick_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr(quick_tools, "QUICK", 3600)


class Nothing(BaseModel):
    pass


class Desk:
    """A tool that is quick unless it is told to hang. It notes the activity of each call."""

    def __init__(self):
        self.gate, self.ran_in = Gate(), []

    def agent(self, *script, **options):
        async def look(ctx: ToolContext[Nothing], hang: bool = False) -> str:
            self.ran_in.append(activity.info().activity_type)
            if hang:
                await self.gate.pass_through()
            return "seen"

        async def wave() -> None:
            self.ran_in.append(activity.info().activity_type)

        tools = [tool(look, **options), tool(wave)]
        return Agent("a", model=ScriptedModel(*script), tools=tools, state=Nothing)


LOOK, HANG, WAVE = call("look"), call("look", hang=True), call("wave")


async def errors(helix):
    return [result.error_code for result in await results(helix)]


async def test_a_step_is_one_activity_once_its_tool_is_known_and_the_history_names_the_tool(serve):
    helix = await serve(Desk().agent(LOOK, LOOK, [LOOK, LOOK], "done"))

    run = await helix.execute("a", "go")

    assert (await run.result()).output == "done"
    [history] = await histories(helix, run.workflow_id)
    assert [name for name, _ in scheduled(history)] == [SHARED, OWN, SHARED, SHARED, SHARED]
    ended = (event.activity_task_completed_event_attributes for event in history.events)
    said = [json.loads(payload.data) for each in ended for payload in each.result.payloads]
    assert [each.get("ran_tools") for each in said] == [None, None, ["look"], ["look"] * 2, None]


@pytest.mark.parametrize(
    ("options", "step"),
    [({"local": False}, [LOOK]), ({}, [LOOK, WAVE])],
    ids=["opted out", "side by side"],
)
async def test_some_quick_calls_keep_an_activity_of_their_own(serve, options, step):
    desk = Desk()
    await turn(await serve(desk.agent(step, step, "done", **options)), "a")

    assert desk.ran_in == [OWN] * 2 * len(step)


async def test_a_tool_that_hangs_times_out_and_then_has_its_own_activity(serve, monkeypatch):
    desk = Desk()

    def hang(request):
        monkeypatch.setattr(quick_tools, "QUICK", 0.01)
        return HANG

    helix = await serve(desk.agent(LOOK, hang, LOOK, "done", timeout=0.2))

    assert (await turn(helix, "a")).output == "done"
    assert await errors(helix) == [None, "timeout", None]
    assert desk.ran_in == [OWN, SHARED, OWN]


async def test_a_stop_cuts_a_hanging_call_short_and_frees_its_slot(services):
    desk = Desk()
    agent = desk.agent(LOOK, HANG, "done")
    async with Worker([agent], max_concurrent_activities=1, **services) as worker:
        helix = worker.client()
        run = await helix.execute("a", "go", session_id="s")
        await desk.gate.reached()

        await run.interrupt()

        await eventually(lambda: desk.gate.cancellations)
        assert (await turn(helix, "a")).output == "done"
        assert await errors(helix) == [None, "run_stopped"]
    assert desk.ran_in == [OWN, SHARED]


async def test_a_stopping_worker_finishes_a_call_and_leaves_the_rest_of_its_lane(services, client):
    ran_on, helix = [], await client()

    async def look(ctx: ToolContext[Nothing], outlasts: bool = False) -> None:
        ran_on.append((activity.info().activity_type, activity.is_worker_shutdown()))
        if outlasts:
            await activity.wait_for_worker_shutdown()

    model = ScriptedModel(LOOK, [call("look", outlasts=True), LOOK], "done")
    agent = Agent("a", model=model, tools=[look], state=Nothing)
    async with Worker([agent], **services):
        run = await helix.execute("a", "go", session_id="s")
        await eventually(lambda: len(ran_on) == 2)

    async with Worker([agent], **services):
        assert (await run.result()).output == "done"
    assert ran_on == [(OWN, False), (SHARED, False), (OWN, False)]
    assert await errors(helix) == [None] * 3


@pytest.mark.full
@pytest.mark.parametrize(("idempotent", "error"), [(False, "outcome_unknown"), (True, None)])
async def test_a_call_that_outlasts_the_grace_period_is_answered_by_the_next_worker(
    services, client, idempotent, error
):
    desk, helix = Desk(), await client()
    agent = desk.agent(LOOK, HANG, "done", idempotent=idempotent)
    async with Worker([agent], timing=Timing(grace=0.1), **services):
        run = await helix.execute("a", "go", session_id="s")
        await desk.gate.reached()

    desk.gate.open()
    async with Worker([agent], **services):
        assert (await run.result()).output == "done"
    assert await errors(helix) == [None, error]
    assert desk.ran_in == [OWN, SHARED] + [OWN] * idempotent
    assert len(agent.model.requests) == 3


@pytest.mark.full
@pytest.mark.parametrize("slots", [1, 10], ids=["on another worker", "on any"])
async def test_a_call_finishes_once_though_temporal_gives_up_on_its_step(services, slots):
    desk, app = Desk(), {"app": uuid4().hex, "max_concurrent_activities": slots}
    agent = desk.agent(LOOK, HANG, "done")
    async with Worker([agent], **app, **services) as first:
        helix = first.client()
        engine, run = helix._dispatcher.engine, await helix.execute("a", "go", session_id="s")
        await desk.gate.reached()

        async def attempts():
            pending = (await engine.describe(run.workflow_id)).activities
            return {(each.id, each.attempt) for each in pending if each.worker}

        async def is_taken_up():
            return await attempts() - dropped

        async with Worker([agent], **app, **services):
            [(step, _)] = dropped = await attempts()
            await engine.retry_activity(run.workflow_id, step)
            await eventually(is_taken_up)
            desk.gate.open()

            assert (await run.result()).output == "done"
        assert await errors(helix) == [None, None]
    assert (desk.ran_in, desk.gate.cancellations) == ([OWN, SHARED], 0)
    assert len(agent.model.requests) == 3


@pytest.mark.full
async def test_a_call_that_hangs_keeps_its_step_s_heartbeat_going(serve, monkeypatch):
    desk, beats, beat = Desk(), [], activity.heartbeat
    monkeypatch.setattr("helix_activities.temporal.wrapper.HEARTBEATS_PER_TIMEOUT", 1000)
    monkeypatch.setattr(activity, "heartbeat", lambda: beats.append(activity.info()) or beat())
    run = await (await serve(desk.agent(LOOK, HANG, "done"))).execute("a", "go")
    await desk.gate.reached()

    beats.clear()
    await eventually(lambda: len(beats) > 2)

    desk.gate.open()
    assert (await run.result()).output == "done"
    assert (beats[0].activity_type, desk.ran_in) == (SHARED, [OWN, SHARED])


@pytest.mark.full
async def test_a_kill_during_a_quick_tool_repeats_neither_it_nor_the_reply(
    wire, fleet, client, effects
):
    hang, timing = Call("charge", {"hang": True}), {"heartbeat_timeout": 2}
    wire.script(Reply(Call("charge")), Reply(hang, Call("charge")), "Hm.")
    worker, helix = await fleet.start("shop", timing=timing), await client()
    run = await helix.execute("shop", "buy", session_id="s")
    await eventually(lambda: len(effects.lines) == 2)
    pending = (await helix._dispatcher.engine.describe(run.workflow_id)).activities
    assert [each.name for each in pending] == [SHARED]

    await fleet.kill(worker)
    await fleet.start("shop", timing=timing)

    assert (await run.result()).output == "Hm."
    assert await errors(helix) == [None, "outcome_unknown", None]
    assert (len(effects.lines), len(wire.requests)) == (3, 3)
