"""A worker's lease is the proof of its life: while it holds, no work of that worker's is lost."""

import asyncio
import logging
import signal
import threading
import time
from datetime import timedelta
from uuid import uuid4

import pytest
from temporalio.activity import ActivityCancellationDetails
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Worker as TemporalWorker

from helix_activities import WorkerContext
from helix_activities.temporal import wrapper
from helix_temporal import Agent, tool
from helix_temporal.core.activity_payloads import Activity
from helix_temporal.engine.temporal.engine import WORKER_TAG
from helix_temporal.testing import ScriptedModel, call
from helix_workers import HelixPlugin, Timing, Worker
from tests.support.engines import ended
from tests.support.looking import histories, results, turn
from tests.support.servers import TemporalServer
from tests.support.stores import in_full, on
from tests.support.waiting import Gate, eventually
from tests.support.wire import CHAT, Hold, Reply

QUICK = {"heartbeat_timeout": 1}


def calling(*tools, times=1, **options):
    model = ScriptedModel([call(each.name) for each in tools] * times, "done")
    return Agent("a", model=model, tools=tools, **options)


async def attempts(worker, run):
    """The number of each pending activity's attempt, if a worker has that."""
    workflow = await worker.client()._dispatcher.engine.describe(run.workflow_id)
    return {each.id: each.attempt for each in workflow.activities if each.worker}


@on("sqlite")
@pytest.mark.parametrize("slots", [1, 10], ids=["on another worker", "on any"])
async def test_a_call_that_temporal_gives_up_on_finishes_once(services, slots):
    gate, app = Gate(), {"app": uuid4().hex, "max_concurrent_activities": slots}
    agent = calling(tool(gate.pass_through))
    async with Worker([agent], **app, **services) as first:
        helix = first.client()
        run = await helix.execute("a", "go", session_id="s")
        await gate.reached()
        async with Worker([agent], **app, **services):
            [activity] = await attempts(first, run)
            await helix._dispatcher.engine.retry_activity(run.workflow_id, activity)

            async def is_retried():
                return await attempts(first, run) == {activity: 2}

            await eventually(is_retried)
            gate.open()

            assert (await run.result()).output == "done"
        assert [result.error_code for result in await results(helix)] == [None]
    assert (gate.arrivals, gate.cancellations) == (1, 0)


@pytest.mark.parametrize("why", ["not_found", "timed_out"])
async def test_an_attempt_that_temporal_has_dropped_ends_with_no_traceback(monkeypatch, why):
    gate, temporal = Gate(), ActivityEnvironment()
    worker = WorkerContext([calling()], Timing())
    monkeypatch.setattr(wrapper, "run_activity", lambda *_: gate.pass_through())
    run = wrapper.temporal_activity(worker, Activity.RUN_TOOL_CALL)
    attempt = asyncio.create_task(temporal.run(run, {}))
    await gate.reached()

    temporal.cancel(ActivityCancellationDetails(**{why: True}))

    with pytest.raises(ApplicationError) as raised:
        await attempt
    assert (raised.value.category, gate.cancellations) == (ApplicationErrorCategory.BENIGN, 0)
    await worker.activities.close(0)


@pytest.mark.full
@pytest.mark.parametrize("backstop", [90, 6])
async def test_ten_long_tools_outlast_a_frozen_temporal(
    tmp_path, sqlite_url, monkeypatch, backstop
):
    monkeypatch.setattr("helix_workers.versions.BACKSTOP", backstop)
    began = []

    async def slow() -> str:
        began.append(1)
        await asyncio.sleep(35)
        return "finished"

    with TemporalServer(tmp_path) as temporal:
        agents, options = [calling(tool(slow), times=10)], {"store": sqlite_url}
        options["temporal"] = temporal.address
        async with Worker(agents, **options) as worker, Worker(agents, **options):
            run = await worker.client().execute("a", "go", session_id="s")
            await eventually(lambda: len(began) == 10)
            with temporal.frozen():
                await asyncio.sleep(15)

            assert (await run.result()).output == "done"
            assert [result.text for result in await results(worker.client())] == ["finished"] * 10
    assert len(began) == 10


@pytest.mark.full
async def test_a_local_tool_outlasts_temporal_s_cap_on_a_workflow_task(tmp_path, sqlite_url):
    gate = Gate()
    with TemporalServer(tmp_path, 'history.workflowTaskHeartbeatTimeout="2s"') as temporal:
        agent = calling(tool(gate.pass_through), local=True)
        async with Worker([agent], temporal=temporal.address, store=sqlite_url) as worker:
            helix = worker.client()
            run = await helix.execute("a", "go", session_id="s")
            handle = helix.temporal.get_workflow_handle(run.workflow_id)

            async def has_timed_out():
                events = (await handle.fetch_history()).events
                return any(e.HasField("workflow_task_timed_out_event_attributes") for e in events)

            await eventually(has_timed_out)
            gate.open()

            assert (await run.result()).output == "done"
            assert [result.error_code for result in await results(helix)] == [None]
    assert (gate.arrivals, gate.cancellations) == (1, 0)


@pytest.mark.parametrize("seconds", [3, in_full(20)])
async def test_a_slow_reply_costs_six_actions_at_most(tmp_path, sqlite_url, wire, seconds):
    wire.script(Reply("Slow ", hold := Hold(), "reply."))
    with TemporalServer(tmp_path) as temporal:
        agent = Agent("a", model=CHAT)
        async with Worker([agent], temporal=temporal.address, store=sqlite_url) as worker:
            run = await worker.client().execute("a", "go")
            asyncio.get_running_loop().call_later(seconds, hold.release)

            assert (await run.result()).output == "Slow reply."
            await histories(worker.client(), run.workflow_id)
        assert 2 <= temporal.actions().total() <= 6, temporal.actions()


@on("sqlite")
async def test_an_attempt_that_never_reached_its_live_worker_is_made_again(
    serve, services, monkeypatch
):
    monkeypatch.setattr(
        "helix_temporal.core.transaction.commit.QUIET_PERIOD", timedelta(seconds=0.5)
    )
    monkeypatch.setattr("helix_workers.lost_activities.RECHECK_DELAY", 0.1)
    queue = uuid4().hex
    helix = await serve(agent := calling(tool(lambda: "ran", name="far", task_queue=queue)))
    await helix.store.leases.renew(f"alive@{queue}", 3600)
    run = await helix.execute("a", "go", session_id="s")

    poll = PollActivityTaskQueueRequest(
        namespace="default", task_queue=TaskQueue(name=queue), identity=f"{WORKER_TAG}alive@{queue}"
    )
    assert (await helix.temporal.workflow_service.poll_activity_task_queue(poll)).task_token

    async with Worker([agent], task_queue=queue, **services), asyncio.timeout(60):
        assert (await run.result()).output == "done"
    assert [result.text for result in await results(helix)] == ["ran"]


@pytest.mark.full
@on("postgres")
async def test_a_frozen_worker_s_result_reaches_the_model_when_it_wakes(fleet, client, effects):
    frozen, helix = await fleet.start("held", timing=QUICK), await client()
    run = await helix.execute("a", "pay linger", session_id="s")
    await eventually(lambda: "pay" in effects.lines)
    frozen.send_signal(signal.SIGSTOP)
    await fleet.start("held", timing=QUICK)
    await eventually(lambda: "linger" in effects.lines)

    effects.add("go")
    frozen.send_signal(signal.SIGCONT)
    [late] = await eventually(lambda: helix.store.list_late_answers("s"))
    effects.add("leave")

    assert (await run.result()).output.endswith("Its result:\npaid")
    assert (late.kind, effects.lines.count("pay")) == ("tool", 1)
    assert [result.error_code for result in await results(helix)] == ["outcome_unknown", None]


@on("sqlite")
async def test_a_thread_that_outlives_its_timeout_is_heard_in_the_next_turn(serve):
    release = threading.Event()
    model = ScriptedModel(call("pay"), lambda request: request.messages[-2].text)
    pay = tool(lambda: release.wait(60) and "paid", name="pay", timeout=0.01)
    helix = await serve(Agent("a", model=model, tools=[pay]))
    await turn(helix, "a")

    release.set()
    await eventually(lambda: helix.store.list_late_answers("s"))
    await turn(helix, "a")

    assert model.requests[-1].messages[-2].text.endswith("Its result:\npaid")


@on("sqlite")
async def test_a_result_that_a_blocked_event_loop_held_up_is_no_timeout(serve):
    entered, release = threading.Event(), threading.Event()

    def quick() -> str:
        entered.set()
        return release.wait(60) and "in time"

    helix = await serve(calling(tool(quick, timeout=0.5)))
    run = await helix.execute("a", "go", session_id="s")
    await eventually(entered.is_set)

    release.set()
    time.sleep(0.7)  # This is the fault.

    await run.result()
    assert [result.text for result in await results(helix)] == ["in time"]


@on("postgres")
async def test_a_tool_that_blocks_the_event_loop_is_named_and_costs_no_result(
    fleet, client, effects, capfd
):
    await fleet.start("held", timing=QUICK)
    helix, log = await client(), []
    runs = [await helix.execute("a", "pay", session_id="s")]
    await eventually(lambda: "pay" in effects.lines)
    runs.append(await helix.execute("a", "hog", session_id="hog"))
    await eventually(lambda: "hog" in effects.lines)
    await fleet.start("held", timing=QUICK)
    effects.add("go")

    await eventually(lambda: log.append(capfd.readouterr().err) or "blocked" in "".join(log))
    [version] = (await helix.deploy.status()).versions
    effects.add("yield")

    assert "by tool 'hog', at " in "".join(log)
    assert version.workers == 2
    assert [(await run.result()).output for run in runs] == ["paid", "hogged"]


@pytest.mark.parametrize("store_url", ["postgres", in_full("redis")], indirect=True)
async def test_a_worker_whose_clock_is_ahead_cuts_off_no_tool_in_a_drain(fleet, client, effects):
    await fleet.start("held", version="v1", timing=QUICK)
    helix = await client()
    run = await helix.execute("a", "pay", session_id="s")
    await eventually(lambda: "pay" in effects.lines)
    await fleet.start("held", version="v2", timing=QUICK, skew=7)
    await helix.deploy.cutover("v2")

    held = await helix.deploy.drain("v1", timeout=7)  # The reconciler makes a round in this time.
    effects.add("go")

    assert [each.run_id for each in held.runs] == [run.id]
    assert (await run.result()).output == "paid"


@on("sqlite")
async def test_workers_that_share_a_plugin_each_hold_a_lease(services, client):
    helix, queues = await client(), [uuid4().hex, uuid4().hex]
    agent = calling(tool(lambda: "ran", name="far", task_queue=queues[0]))
    plugin = HelixPlugin([agent], store=services["store"], app=helix.app)
    far, near = (TemporalWorker(helix.temporal, task_queue=q, plugins=[plugin]) for q in queues)

    async def are_served():
        return all([await helix.store.leases.is_served(queue) for queue in queues])

    async with far, near:
        await eventually(are_served)

        assert [await helix.store.leases.count(queue) for queue in queues] == [1, 1]


@on("sqlite")
async def test_graceful_restarts_use_up_none_of_an_idempotent_tool_s_attempts(services, client):
    gate, options = Gate(), services | {"timing": Timing(grace=0), "app": uuid4().hex}
    agent, helix = (
        calling(tool(gate.pass_through, idempotent=True)),
        await client(app=options["app"]),
    )
    for restart in range(4):
        async with Worker([agent], **options):
            if not restart:
                run = await helix.execute("a", "go", session_id="s")
            await gate.reached(restart + 1)

    gate.open()
    async with Worker([agent], **options):
        await run.result()

    assert [result.error_code for result in await results(helix)] == [None]


@on("sqlite")
@pytest.mark.parametrize("ending", ["served", "abandoned"])
async def test_waiting_for_a_busy_tool_queue_does_not_grow_the_history(serve, services, ending):
    queue = uuid4().hex
    agent = calling(tool(lambda: "ran", name="far", task_queue=queue))
    helix = await serve(agent, timing={"queue_timeout": 0.05})
    await helix.store.leases.renew(f"busy@{queue}", 3600)
    run = await helix.execute("a", "go", session_id="s")
    handle = helix.temporal.get_workflow_handle(run.workflow_id)

    async def length_after(checks):
        async def look():
            found = (await handle.describe()).raw_description
            is_there = any(each.attempt > checks for each in found.pending_activities)
            return is_there and found.workflow_execution_info.history_length

        return await eventually(look)

    assert await length_after(1) == await length_after(4)
    assert await helix.deploy.stuck() == []
    if ending == "abandoned":
        await helix.store.leases.release(f"busy@{queue}")
        await run.result()
    else:
        async with Worker([agent], task_queue=queue, **services):
            await run.result()
    [result] = await results(helix)
    assert result.error_code == {"served": None, "abandoned": "no_worker"}[ending]


@pytest.mark.durable
@on("sqlite")
@pytest.mark.parametrize("during", ["a tool", "a reply"])
async def test_a_stop_from_another_process_is_quiet(serve, client, caplog, during):
    caplog.set_level(logging.INFO, "helix")
    gate = Gate()
    line = call("pass_through") if during == "a tool" else gate.then("never")
    helix = await serve(Agent("a", model=ScriptedModel(line), tools=[gate.pass_through]))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    await (await client()).session("s").interrupt()

    assert await ended(helix, run.workflow_id) == "completed"
    assert [r.getMessage() for r in caplog.records if r.name.startswith("helix")] == []
