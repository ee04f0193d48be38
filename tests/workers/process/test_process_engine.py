"""The process engine, with workers in the test's own process."""

import asyncio
import gc
from datetime import timedelta

import pytest

from helix_temporal import Agent, HelixError, connect, tool
from helix_temporal.core.activity_payloads import Activity
from helix_temporal.engine.process.requests import Requests, Signal
from helix_temporal.stores.connection import open_store
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from helix_workers.in_process.runner import Workflow
from helix_workers.reconciler import Reconciler
from helix_workflows.scheduler import Job
from tests.support.waiting import Gate, eventually


@pytest.fixture
def options(sqlite_url):
    return {"engine": "process", "store": sqlite_url}


@pytest.fixture
def no_sweeps(monkeypatch):
    """Nothing falls due and nobody polls, so only what is prompt can happen at all."""
    for name in ("QUIET_PERIOD", "TIMER_GRACE"):
        monkeypatch.setattr(f"helix_temporal.core.transaction.commit.{name}", timedelta(hours=1))
    monkeypatch.setattr("helix_workers.process.intake.POLL_INTERVAL", 3600)


def saying(*script, name="a", **options):
    return Agent(name, model=ScriptedModel(*script), **options)


def runner_of(worker):
    [runner] = worker._serving.engine._own.runners
    return runner


async def test_a_client_sends_answers_and_stops_without_a_sweep(options, no_sweeps):
    gate = Gate()
    ask = tool(lambda: "yes", name="ask", approval=True)
    agent = saying(call("ask"), gate.then("never"), tools=[ask])
    async with Worker([agent], **options), connect(**options) as helix:
        paused = await (await helix.execute("a", "go", session_id="s")).result()
        await helix.session("s").approve(paused.pending[0].call_id)
        await gate.reached()
        with pytest.raises(HelixError) as busy:
            await helix.session("s").resume()

        await helix.session("s").interrupt()
        await eventually(lambda: gate.cancellations)

    assert busy.value.code == "state_already_running"


async def test_a_start_finds_more_runs_than_the_requests_could_hold(
    options, no_sweeps, monkeypatch
):
    monkeypatch.setattr("helix_temporal.engine.process.requests.MOST_REQUESTS", 2)
    async with Worker([saying("old")], **options):
        pass
    async with connect(**options) as helix:
        runs = [await helix.execute("a", "hi") for _ in range(5)]

        async with Worker([saying("new", instructions="Edited.")], **options):
            assert [(await run.result()).output for run in runs] == ["new"] * 5


async def test_a_start_sets_the_near_timers_again_and_a_far_one_holds_nothing(options, monkeypatch):
    late = timedelta(seconds=100)  # The reconciler would come after the test has given up.
    monkeypatch.setattr("helix_temporal.core.transaction.commit.TIMER_GRACE", late)
    async with Worker([saying("hi")], **options) as worker:
        await worker.client().execute("a", "far", at=timedelta(days=1))
        assert runner_of(worker).workflows == {}
        await worker.client().execute("a", "near", session_id="s", at=timedelta(seconds=1))

    async with Worker([saying("hi")], **options) as worker:
        session = worker.client().session("s")
        await eventually(session.messages)


async def test_one_slot_is_enough_for_parents_and_their_children(options):
    running, most = 0, 0

    async def work() -> str:
        nonlocal running, most
        most = max(most, running := running + 1)
        await asyncio.sleep(0.01)
        running -= 1
        return "ok"

    child = saying([call("work"), call("work")], "done", name="child", tools=[work])
    parent = saying([call("subagent__child", message="go")] * 2, "all done", subagents=[child])
    async with Worker([parent], max_concurrent_activities=1, **options) as worker:
        runs = [await worker.client().execute("a", "go") for _ in range(2)]

        assert [(await run.result()).output for run in runs] == ["all done"] * 2
    assert most == 1


async def test_finished_workflows_are_forgotten(options, monkeypatch):
    monkeypatch.setattr("helix_workers.in_process.runner.REMEMBERED", 2)
    async with Worker([saying("hi")], **options) as worker:
        for _ in range(6):
            await (await worker.client().execute("a", "go")).result()
        runner = runner_of(worker)
        await eventually(lambda: not runner._tasks)

        gc.collect()
        assert not [o for o in gc.get_objects() if type(o) is Workflow and o.runner is runner]
        assert len(runner.ended) == 2


async def test_a_stopping_worker_finishes_its_call_and_the_standby_goes_on(
    options, no_sweeps, caplog
):
    gate = Gate()
    agent = saying(call("pass_through"), "done", tools=[gate.pass_through])
    first = await Worker([agent], timing=Timing(grace=60), **options).__aenter__()
    async with Worker([agent], **options) as second:
        run = await second.client().execute("a", "go")
        await gate.reached()
        runner, stopping = runner_of(first), asyncio.create_task(first.__aexit__())
        await eventually(lambda: runner.is_stopping)
        gate.open()
        await stopping

        assert (await run.result()).output == "done"
    assert (gate.arrivals, gate.cancellations) == (1, 0)
    [line] = [line for line in caplog.messages if "stands by" in line]
    assert "Temporal" in line
    assert "DBOS" in line


async def test_a_stop_does_not_retry_a_call_that_has_outlasted_its_workflow(
    options, monkeypatch, caplog
):
    gate = Gate()
    monkeypatch.setattr(
        "helix_workers.in_process.runner.run_attempt", lambda *_: gate.pass_through()
    )
    async with Worker([saying("hi")], timing=Timing(grace=0), **options) as worker:
        workflow = Workflow(runner_of(worker), "ended", "queue")
        job = Job(Activity.RUN_TOOL_CALL, {}, timedelta(minutes=1))
        lane = asyncio.create_task(workflow.execute(job))
        await gate.reached()

    await asyncio.wait([lane])
    assert lane.cancelled()
    assert "failed" not in caplog.text


async def test_local_is_refused_beside_a_worker_of_its_app(options):
    async with Worker([saying("hi")], **options):
        with pytest.raises(HelixError, match=r"has a worker already.*Temporal.*DBOS") as refused:
            await local([saying("hi")], **options).__aenter__()

        async with local([saying("hi")], app="another", **options) as helix:
            assert (await (await helix.execute("a", "go")).result()).output == "hi"
    assert refused.value.code == "framework_start_refused"


@pytest.mark.full
async def test_a_named_version_takes_over_after_a_cutover(options):
    gate = Gate()
    old = Worker([saying(gate.then("old"))], version="v1", timing=Timing(grace=0), **options)
    async with connect(**options) as helix:
        async with old:
            run = await helix.execute("a", "go")
            await gate.reached()

        async with Worker([saying("new")], version="v2", **options):
            await helix.deploy.cutover("v2")
            await helix.deploy.drain("v1")

            assert (await run.result()).output == "new"


async def test_a_standby_of_a_new_version_says_how_to_deploy_it(options, caplog):
    old, new = (Worker([saying(name)], version=name, **options) for name in ("v1", "v2"))
    async with old, new:
        await eventually(lambda: "helix deploy cutover v2" in caplog.text)

        with pytest.raises(HelixError, match="A canary needs two versions to serve at once"):
            await old.client().deploy.cutover("v2", percent=5)
        with pytest.raises(HelixError, match="Stop the worker of 'v1', let one of 'v2' take over"):
            await old.client().deploy.cutover("v2")


async def test_a_run_that_waits_for_another_version_is_not_logged_as_started(options, caplog):
    caplog.set_level("INFO", "helix.worker")
    async with Worker([saying("old")], version="v1", **options):
        pass
    async with connect(**options) as helix:
        await helix.execute("a", "go", session_id="s")

    async with Worker([saying("new")], version="v2", **options) as new:
        await Reconciler(new._context, new._serving.version).check("s")

    assert "Started the workflow" not in caplog.text


async def test_a_sender_that_is_cancelled_loses_no_other_s_request(sqlite_url):
    async with open_store({"store": sqlite_url}) as store:
        requests = Requests(store, "app")
        async with requests._sending:
            first, second = (
                asyncio.create_task(requests.send(Signal(kind="wake", workflow_id=name)))
                for name in ("first", "second")
            )
            await asyncio.sleep(0)
        await asyncio.sleep(0)  # The first has taken both, and reads the stored list.

        first.cancel()
        await second

        assert "second" in [each.workflow_id for each in (await requests.take()).requests]
