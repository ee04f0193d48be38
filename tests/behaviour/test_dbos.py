"""What is true of DBOS alone: what its tables hold, and how its gaps are covered."""

import asyncio
import json
import signal
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import uuid4

import pytest
from dbos import _core

from helix_temporal import Agent, HelixError, connect, tool
from helix_temporal.engine.dbos.engine import _answer
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from helix_workers.dbos import dropped
from helix_workers.dbos.retention import delete_abandoned
from helix_workers.dbos.workflows import running_here
from helix_workers.in_process.slots import Slots
from helix_workflows import patches
from tests.support.dbos_tables import DbosTables
from tests.support.engines import ended, engine_options
from tests.support.looking import pause, results, turn
from tests.support.stores import in_full, on
from tests.support.waiting import Gate, eventually
from tests.support.wire import Call, Reply

QUICK = {"heartbeat_timeout": 2}
SECRET = "quince-jelly"


@pytest.fixture
def services(store_url, request):
    return {**engine_options("dbos", request), "store": store_url, "app": uuid4().hex}


@pytest.fixture
def serving(services):
    return partial(local, **services)


@pytest.fixture
def client(services, stack):
    return lambda: stack.enter_async_context(connect(**services))


@pytest.fixture
def tables(services):
    return DbosTables(services["dbos"])


async def workflow_of(helix, session_id="s"):
    return (await helix.store.transactor.load(session_id)).run.workflow_id


def echo(text: str) -> str:
    return text


@on("postgres", in_full("sqlite"))
async def test_its_tables_hold_json_and_nothing_of_the_conversation(serve, services, tables, stack):
    def fail(request):
        raise ValueError(SECRET)

    tools = [echo, tool(echo, name="far", task_queue=(queue := uuid4().hex))]
    child = Agent("child", model=ScriptedModel(SECRET))
    calls = [call(name, text=SECRET) for name in ("echo", "far")]
    model = ScriptedModel([*calls, call("subagent__child", message=SECRET)], SECRET, fail)
    agent = Agent("a", model=model, tools=tools, subagents=[child], instructions=SECRET)
    helix = await serve(agent)
    await stack.enter_async_context(Worker([agent], task_queue=queue, **services))

    assert (await turn(helix, "a", SECRET, owner=SECRET)).output == SECRET
    first = await workflow_of(helix)
    assert (await turn(helix, "a", SECRET, owner=SECRET)).status == "failed"
    assert await ended(helix, first) == "completed"
    assert await ended(helix, await workflow_of(helix)) == "failed"

    rows = tables.everything()
    assert SECRET not in str(rows)
    assert {row.get("serialization") for row in rows} == {None, "portable_json"}
    values = [row[name] for row in rows for name in ("inputs", "output", "error") if row.get(name)]
    assert len([json.loads(value) for value in values]) > 10


@on("postgres", in_full("sqlite"))
async def test_a_workflow_whose_start_was_written_but_not_answered_is_run(serve, monkeypatch):
    monkeypatch.setattr(dropped, "INTERVAL", 0.05)
    write_start = _core._init_workflow

    def lose_the_answer(*args, **kwargs):
        monkeypatch.setattr(_core, "_init_workflow", write_start)
        write_start(*args, **kwargs)
        raise TimeoutError

    helix = await serve(Agent("a", model=ScriptedModel("done")))
    monkeypatch.setattr(_core, "_init_workflow", lose_the_answer)

    assert (await turn(helix, "a")).output == "done"


@pytest.mark.full
@on("postgres")
async def test_a_workflow_that_is_running_is_not_taken_for_dropped(serve, monkeypatch, tables):
    looks = []
    monkeypatch.setattr(dropped, "running_here", lambda: looks.append(1) or running_here())
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel(gate.then("done"))))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()
    before = tables.workflow(workflow_id := await workflow_of(helix))

    looks.clear()
    monkeypatch.setattr(dropped, "INTERVAL", 0.01)
    await eventually(lambda: len(looks) > 3)

    assert tables.workflow(workflow_id) == before
    gate.open()
    assert (await run.result()).output == "done"


@on("postgres")
@pytest.mark.parametrize(
    ("is_local", "calls", "tool_steps"),
    [(False, 1, []), (False, 2, ["run_tool_call"] * 2), (True, 2, [])],
)
async def test_each_activity_is_one_step(serve, tables, is_local, calls, tool_steps):
    model = ScriptedModel([call("echo", text="hi")] * calls, "done")
    helix = await serve(Agent("a", model=model, tools=[echo], local=is_local))

    await turn(helix, "a")

    await ended(helix, workflow_id := await workflow_of(helix))
    names = [step["function_name"] for step in tables.steps(workflow_id)]
    steps = names[1:] if patches.SINCE_DBOS else names  # They share one marker.
    assert [s.rpartition(".")[2] for s in steps] == ["run_llm_step", *tool_steps, "run_llm_step"]


@on("postgres", in_full("sqlite"))
async def test_a_waiting_session_holds_no_workflow_and_erasing_it_leaves_no_row(serve, tables):
    guarded = tool(echo, approval=True, timeout=3600)
    model = ScriptedModel(call("echo", text="hi"), "done")
    helix = await serve(Agent("a", model=model, tools=[guarded]))
    session, _ = await pause(helix, session_id=(name := uuid4().hex))
    await ended(helix, await workflow_of(helix, name))

    own = [row for row in tables.rows("workflow_status") if name in row["workflow_uuid"]]
    assert [row["status"] for row in own] == ["SUCCESS"]

    await session.delete()
    await eventually(lambda: name not in str(tables.everything()))


@pytest.mark.full
@on("postgres")
async def test_a_call_for_a_task_queue_is_a_workflow_on_that_queue(serve, services, tables):
    far = tool(echo, task_queue=(queue := uuid4().hex))
    agent = Agent("a", model=ScriptedModel(call("echo", text="hi"), "done"), tools=[far])
    helix = await serve(agent)

    async with Worker([agent], task_queue=queue, **services):
        await turn(helix, "a")

    assert [row["status"] for row in tables.rows("workflow_status", queue_name=queue)] == [
        "SUCCESS"
    ]
    assert [result.text for result in await results(helix)] == ["hi"]


@pytest.mark.full
@on("sqlite")
async def test_steps_that_wait_for_a_slot_go_by_priority_and_owners_take_turns(
    services, stack, monkeypatch
):
    gate, order, asked, acquire = Gate(), [], [], Slots.acquire
    monkeypatch.setattr(Slots, "acquire", lambda *given: asked.append(1) or acquire(*given))
    model = ScriptedModel(lambda request: order.append(request.messages[0].text) or "done")
    agents = [Agent("a", model=model), Agent("urgent", model=model, priority=1)]
    agents.append(Agent("hog", model=ScriptedModel(gate.then("done"))))
    worker = Worker(agents, max_concurrent_activities=1, **services)
    helix, runs = (await stack.enter_async_context(worker)).client(), []
    for agent, owner in ("hog", "x"), ("a", "ada"), ("a", "ada"), ("a", "bo"), ("urgent", "cy"):
        runs.append(await helix.execute(agent, owner, owner=owner))
        await eventually(lambda: len(asked) == len(runs))

    gate.open()

    await asyncio.gather(*(run.result() for run in runs))
    assert order == ["cy", "ada", "bo", "ada"]


async def test_a_request_that_is_cancelled_just_as_its_answer_comes_is_cancelled():
    answer = asyncio.get_running_loop().create_future()
    asking = asyncio.create_task(_answer(answer))
    await asyncio.sleep(0)

    answer.set_result("too late")
    asking.cancel()

    await asyncio.wait([asking])
    assert asking.cancelled()  # Or else a worker that stops would wait for its loop for ever.


@pytest.mark.full
@on("postgres", "sqlite")
async def test_old_workflows_are_deleted_and_running_ones_are_kept(serve, tables):
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel("one", gate.then("two"))))
    await turn(helix, "a")
    await ended(helix, old := await workflow_of(helix))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    await helix._dispatcher.engine.delete_ended(datetime.now(UTC) + timedelta(minutes=1))

    assert (tables.workflow(old), tables.steps(old)) == (None, [])
    assert tables.workflow(await workflow_of(helix))["status"] == "PENDING"
    gate.open()
    assert (await run.result()).output == "two"


@pytest.mark.full
@on("postgres", "sqlite")
async def test_old_workflows_that_no_worker_will_finish_are_deleted(
    wire, fleet, services, client, effects, tables, stack
):
    wire.script(Reply(Call("charge", {"hang": True})))
    doomed, helix = await fleet.start("shop", timing=QUICK), await client()
    await helix.execute("shop", "buy", session_id="held")
    await eventually(lambda: effects.lines)
    await fleet.kill(doomed)
    await helix.execute("shop", "buy", session_id="queued")
    left = [await workflow_of(helix, name) for name in ("held", "queued")]
    for name in ("held", "queued"):
        await helix.session(name).interrupt()
    gate = Gate()
    agent = Agent("a", model=ScriptedModel(gate.then("done")))
    worker = await stack.enter_async_context(Worker([agent], timing=Timing(**QUICK), **services))
    run = await worker.client().execute("a", "go", session_id="s")
    await gate.reached()
    assert [tables.workflow(each)["status"] for each in left] == ["PENDING", "ENQUEUED"]

    async def are_gone():
        soon = datetime.now(UTC) + timedelta(minutes=1)
        await delete_abandoned(worker._context, worker._serving.engine, soon)
        return not any(map(tables.workflow, left))

    await eventually(are_gone)

    assert tables.workflow(await workflow_of(helix))["status"] == "PENDING"
    gate.open()
    assert (await run.result()).output == "done"


@pytest.mark.full
@on("postgres", "sqlite")
async def test_a_client_s_run_goes_through_its_version_s_queue_without_waiting_for_a_poll(
    services, client, tables, stack, monkeypatch
):
    monkeypatch.setattr("helix_workers.dbos.executor.POLL_INTERVAL", 3600)
    agent = Agent("a", model=ScriptedModel("one", "two"))
    worker = await stack.enter_async_context(Worker([agent], version="v1", **services))
    helix = await client()

    assert [(await turn(helix, "a")).output for _ in range(2)] == ["one", "two"]

    assert tables.workflow(await workflow_of(helix))["queue_name"] == worker.task_queue


@pytest.mark.full
@on("postgres", "sqlite")
async def test_a_live_worker_takes_a_dead_one_s_workflow_and_the_step_in_flight_runs_no_tool_again(
    wire, fleet, client, effects, tables
):
    wire.script(Reply(Call("charge")), Reply(Call("charge", {"hang": True})), "Hm.")
    doomed, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute("shop", "buy", session_id="s")
    await eventually(lambda: len(effects.lines) == 2)
    await fleet.start("shop", timing=QUICK)
    workflow_id = await workflow_of(helix)
    before, recorded = tables.workflow(workflow_id), tables.steps(workflow_id)

    await fleet.kill(doomed)

    assert (await run.result()).output == "Hm."
    assert [result.error_code for result in await results(helix)] == [None, "outcome_unknown"]
    assert (len(effects.lines), len(wire.requests)) == (2, 3)
    assert await ended(helix, workflow_id) == "completed"
    assert tables.workflow(workflow_id)["executor_id"] != before["executor_id"]
    assert tables.steps(workflow_id)[: len(recorded)] == recorded


@pytest.mark.full
@on("postgres")
async def test_a_frozen_worker_records_no_step_when_it_wakes(wire, fleet, client, effects, tables):
    wire.script(Reply(Call("reserve", {"hangs": 1})), "Done.", "Next.")
    frozen, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute("shop", "buy", session_id="s")
    await eventually(lambda: effects.lines)
    frozen.send_signal(signal.SIGSTOP)
    relief = await fleet.start("shop", timing=QUICK)
    assert (await run.result()).output == "Done."
    await ended(helix, workflow_id := await workflow_of(helix))
    recorded = tables.steps(workflow_id)

    await fleet.kill(relief)
    frozen.send_signal(signal.SIGCONT)

    assert (await turn(helix, "shop")).output == "Next."
    assert (tables.steps(workflow_id), len(effects.lines)) == (recorded, 2)


@pytest.mark.full
@on("postgres")
async def test_a_stopping_worker_puts_its_workflows_back_on_their_queue(services, client, tables):
    gate = Gate()
    model = ScriptedModel(call("pass_through"), "done")
    agent = Agent("a", model=model, tools=[tool(gate.pass_through, idempotent=True)])
    worker, helix = partial(Worker, [agent], version="v1", **services), await client()
    async with worker(timing=Timing(grace=0)):
        run = await helix.execute("a", "go", session_id="s")
        await gate.reached()

    assert tables.workflow(await workflow_of(helix))["status"] == "ENQUEUED"
    assert [stuck.cause for stuck in await helix.deploy.stuck()] == ["no_worker"]
    gate.open()
    async with worker():
        assert (await run.result()).output == "done"


@pytest.mark.full
@on("postgres")
async def test_a_run_whose_version_has_no_worker_can_be_mended(services, client, stack):
    gate, helix = Gate(), await client()
    agent = Agent("a", model=ScriptedModel(gate.then("done")))
    worker = partial(Worker, [agent], timing=Timing(grace=0), **services)
    async with worker(version="v1"):
        run = await helix.execute("a", "go", session_id="s")
        await gate.reached()
    await stack.enter_async_context(worker(version="v2"))
    await helix.deploy.cutover("v2")
    gate.open()

    assert (await helix.deploy.mend("s")).version == "v2"
    assert (await run.result()).output == "done"


@on("postgres", in_full("sqlite"))
async def test_a_step_that_is_known_to_be_new_is_recorded_as_dbos_records_the_first(serve, tables):
    model = ScriptedModel(call("echo", text="hi"), call("echo", text="hi"), "done")
    helix = await serve(Agent("a", model=model, tools=[echo]))

    await turn(helix, "a")

    await ended(helix, workflow_id := await workflow_of(helix))
    first, second, _ = tables.steps(workflow_id)[-3:]
    differing = {name for name in first if first[name] != second[name]}
    assert {name for name in differing if not name.endswith(("_ms", "_timestamp"))} == {
        "function_id",
        "output",
    }
    assert json.loads(second["output"])["next_step"] == 2
    assert first["completed_at_epoch_ms"] <= second["started_at_epoch_ms"]


@pytest.mark.full
@on("postgres", "sqlite")
async def test_a_workflow_that_is_cancelled_in_a_later_step_takes_no_other(serve):
    gate, echoing = Gate(), call("echo", text="hi")
    model = ScriptedModel(echoing, gate.then(echoing), "never")
    helix = await serve(Agent("a", model=model, tools=[echo]))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    cancel = helix._dispatcher.engine.client.cancel_workflow
    await asyncio.to_thread(cancel, await workflow_of(helix))
    gate.open()

    assert (await run.result()).error.code == "framework_workflow_lost"
    assert len(model.requests) == 2


@pytest.mark.full
@on("postgres")
async def test_a_workflow_that_an_operator_cancels_fails_its_run_with_a_code(serve):
    gate = Gate()
    helix = await serve(Agent("a", model=ScriptedModel(gate.then("never"))))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    cancel = helix._dispatcher.engine.client.cancel_workflow
    await asyncio.to_thread(cancel, await workflow_of(helix))

    assert (await run.result()).error.code == "framework_workflow_lost"


@pytest.mark.full
@on("postgres", "sqlite")
async def test_without_a_setting_its_tables_go_with_the_store(store_url):
    agent = Agent("a", model=ScriptedModel("done"))
    async with local([agent], engine="dbos", store=store_url) as helix:
        await turn(helix, "a")
        workflow_id = await workflow_of(helix)

    assert DbosTables(store_url.replace("store.db", "store.dbos.db")).workflow(workflow_id)


@on("sqlite")
async def test_a_database_that_cannot_be_used_is_named_without_its_password(services, closed_port):
    for url, said in [
        (f"mysql://ada:{SECRET}@{closed_port}/x", "DBOS can't use"),
        (f"postgresql://ada:{SECRET}@{closed_port}/x", "Can't open DBOS's database"),
    ]:
        with pytest.raises(HelixError, match=said) as refusal:
            async with connect(**services | {"dbos": url}):
                pass
        assert SECRET not in str(refusal.value)
