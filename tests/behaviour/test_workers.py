"""The ways to serve agents, and what a worker does with what it can't read."""

import asyncio
from uuid import uuid4

import pytest
import temporalio.worker
from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import RPCStatusCode

from helix_temporal import Agent, HelixError
from helix_temporal.core.activity_payloads import TURN_WORKFLOW, TurnInput
from helix_temporal.testing import ScriptedModel, call
from helix_workers import HelixPlugin, Timing, Worker, local
from tests.support.looking import transcript, turn
from tests.support.starts import Starts
from tests.support.stores import on
from tests.support.waiting import Gate, eventually

pytestmark = on("sqlite")


def says(text, name="a", **options):
    return Agent(name, model=ScriptedModel(lambda request: text), **options)


async def test_the_plugin_serves_agents_on_a_worker_of_your_own(services, client):
    @activity.defn
    async def mine() -> None: ...

    def queue() -> str:
        return activity.info().task_queue

    agent = Agent("a", model=ScriptedModel(call("queue"), "odd \ud800"), tools=[queue])
    own = await Client.connect(services["temporal"], data_converter=pydantic_data_converter)
    name, plugin = f"own-{uuid4()}", HelixPlugin([agent], store=services["store"])

    async with temporalio.worker.Worker(
        own, task_queue=name, activities=[mine], plugins=[plugin]
    ) as worker:
        helix = await client()
        run = await helix.execute("a", "go", session_id="s")
        assert await own.get_workflow_handle(run.workflow_id).result() == {
            "protocol": 1,
            "status": "completed",
        }

    assert (await transcript(helix))[2:] == [f"queue -> {name}", "assistant: odd \ud800"]
    assert mine in worker.config(active_config=True)["activities"]


async def test_a_named_version_has_a_queue_of_its_name(services, client):
    app = f"app-{uuid4()}"
    async with Worker([says("hi")], version="v1", app=app, **services):
        helix = await client(app=app)
        await turn(helix, "a")

    [run] = await helix.session("s").runs()
    assert (run.version, run.task_queue) == ("v1", f"helix.{app}.v1")


async def test_two_apps_on_one_store_never_take_each_other_s_tasks(services, client):
    async with (
        Worker([says("one", "first")], **services),
        Worker([says("two", "second")], **services),
    ):
        helix = await client()
        outputs = [
            (await turn(helix, agent, session_id=None)).output for agent in ["first", "second"] * 3
        ]
        with pytest.raises(HelixError, match="The workers serve: first, second"):
            await turn(helix, "third")

    assert outputs == ["one", "two"] * 3


async def test_edited_code_gets_the_new_runs(services, client):
    async with Worker([says("old")], **services) as old:
        async with Worker([says("new", instructions="edited")], **services) as new:
            assert (await turn(await client(), "a")).output == "new"
        assert (await turn(await client(), "a")).output == "old"

    assert old.version != new.version


async def test_other_clients_prefer_a_worker_to_someone_s_local(serve, services, client):
    async with Worker([says("worker")], **services):
        private = await serve(says("local"))

        assert (await turn(await client(), "a", session_id=None)).output == "worker"
        assert (await turn(private, "a", session_id=None)).output == "local"


async def test_a_stopping_worker_hands_a_local_step_over_after_its_grace(services, client):
    gate, helix = Gate(), await client()
    agent = Agent("a", model=ScriptedModel(gate.then("done")), local=True)
    async with Worker([agent], timing=Timing(grace=0.1), **services):
        run = await helix.execute("a", "go")
        await gate.reached()

    assert gate.cancellations == 1
    gate.open()
    async with Worker([agent], **services):
        assert (await run.result()).output == "done"


async def test_a_stopping_worker_leaves_a_local_step_s_calls_to_the_next(services, client):
    async def call_once_stopping(request):
        await activity.wait_for_worker_shutdown()
        return call("pass_through")

    gate, model, helix = Gate(), ScriptedModel(call_once_stopping, "done"), await client()
    agent = Agent("a", model=model, tools=[gate.pass_through], local=True)
    async with Worker([agent], timing=Timing(grace=10), **services):
        run = await helix.execute("a", "go", session_id="s")
        await eventually(lambda: model.requests)

    assert gate.arrivals == 0
    gate.open()
    async with Worker([agent], **services):
        await run.result()
    assert (await transcript(helix))[2:] == ["pass_through -> null", "assistant: done"]


async def test_a_closed_client_says_so(services):
    async with local([says("hi")], **services) as helix:
        run = await helix.execute("a", "go")

    with pytest.raises(HelixError, match="client is closed"):
        await run.result()


async def test_local_leaves_no_version_behind(services, client):
    async with local([says("hi")], **services) as helix:
        await turn(helix, "a")

    assert (await (await client()).store.deployments.load("default")).versions == ()


async def test_a_worker_that_is_stopping_finishes_its_call(services, client):
    gate = Gate()
    model = ScriptedModel(call("pass_through"), "done")
    agent, helix = Agent("a", model=model, tools=[gate.pass_through]), await client()
    async with Worker([agent], **services):
        run = await helix.execute("a", "go", session_id="s")
        await gate.reached()
        asyncio.get_running_loop().call_later(0.3, gate.open)

    async with Worker([agent], **services):
        await run.result()

    assert (await transcript(helix))[2:] == ["pass_through -> null", "assistant: done"]


@pytest.mark.parametrize(
    ("model", "code"),
    [("gpt", "validation_error"), ("anthropic:claude-sonnet-4-6", "provider_authentication")],
)
async def test_a_worker_with_an_unusable_model_does_not_start(services, client, model, code):
    with pytest.raises(HelixError) as refusal:
        await Worker([Agent("a", model=model)], **services).run()

    assert refusal.value.code == code
    assert (await (await client()).store.deployments.load("default")).current is None


async def claimed_without_a_workflow(client, services):
    temporal = await Starts(RPCStatusCode.UNAVAILABLE).client(services["temporal"])
    helix = await client(temporal=temporal)
    run = await helix.execute("a", "go", session_id="s")
    return run, await helix.store.transactor.load("s")


@pytest.mark.parametrize("change", [{"protocol": 2}, {"step": "first"}])
async def test_an_input_that_the_workflow_cannot_read_fails_the_run(
    serve, client, services, change
):
    helix = await serve(agent := says("never"))
    run, session = await claimed_without_a_workflow(client, services)
    route = session.run.route
    wire = TurnInput(fence=session.fence, route=route, step=0).to_wire() | change

    with pytest.raises(WorkflowFailureError):
        await helix.temporal.execute_workflow(
            TURN_WORKFLOW, wire, id=run.workflow_id, task_queue=route.task_queue
        )

    assert (await run.result()).error.code == "framework_payload_version"
    assert agent.model.requests == []


@pytest.mark.parametrize("direction", ["input", "result"])
async def test_an_activity_payload_from_another_release_fails_the_run(services, client, direction):
    class Inbound(temporalio.worker.ActivityInboundInterceptor):
        async def execute_activity(self, input):
            if activity.info().activity_type != "run_llm_step":
                return await super().execute_activity(input)
            if direction == "input":
                input.args = [input.args[0] | {"protocol": 2}]
            return await super().execute_activity(input) | {"protocol": 2}

    class Meddler(temporalio.worker.Interceptor):
        def intercept_activity(self, next):
            return Inbound(next)

    agent, helix = Agent("a", model=ScriptedModel(call("missing"), "never")), await client()
    plugin = HelixPlugin([agent], store=services["store"])
    async with temporalio.worker.Worker(
        helix.temporal, task_queue=str(uuid4()), plugins=[plugin], interceptors=[Meddler()]
    ):
        result = await turn(helix, "a")

    assert (result.status, result.error.code) == ("failed", "framework_payload_version")
