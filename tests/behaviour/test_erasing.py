"""Deleting a session takes its workflows from Temporal, and `erase` takes all of one owner."""

import asyncio
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.service import RPCError, RPCStatusCode

from helix_activities.runtime import workspace_cache
from helix_temporal import Agent, HelixError, ToolContext, tool
from helix_temporal.core import ids
from helix_temporal.engine import collector
from helix_temporal.engine.choice import TEMPORAL
from helix_temporal.stores.app_records import is_session
from helix_temporal.stores.backend import Query
from helix_temporal.stores.cleanups import list_cleanups, workflows_of
from helix_temporal.stores.reader import parse_session
from helix_temporal.testing import ScriptedModel, call
from helix_workers.cli.commands.doctor import _stuck_deletes
from helix_workflows import steps
from tests.support.engines import as_variables
from tests.support.howtos import run_howto
from tests.support.looking import turn
from tests.support.waiting import Gate, eventually


@pytest.fixture(autouse=True)
def _prompt_collectors(monkeypatch):
    monkeypatch.setattr(collector, "INTERVAL", 0.1)
    monkeypatch.setattr(collector, "FIRST_RETRY", timedelta(seconds=0.3))
    monkeypatch.setattr(collector, "LONGEST_RETRY", timedelta(seconds=0.3))
    monkeypatch.setattr(collector, "SETTLE", timedelta(seconds=1))


@tool(approval=True, timeout=3600)
def refund() -> str:
    return "refunded"


def wave() -> str:
    return "hello"


def agent(*script, name="a", tools=(refund, wave), **options):
    return Agent(name, model=ScriptedModel(*script), tools=tools, **options)


async def family(helix, session_id):
    return ids.workflow_family(ids.deadline_id(await helix.store.transactor.load(session_id), 1))


async def listed(helix, *families):
    """The executions of some sessions, as `(workflow id, run id)`."""
    every = helix.temporal.list_workflows(
        " OR ".join(f"WorkflowId STARTS_WITH '{f}'" for f in families)
    )
    return {(each.id, each.run_id) async for each in every}


async def executions(helix, count, *families):
    async def enough():
        return len(await listed(helix, *families)) >= count

    await eventually(enough)
    return await listed(helix, *families)


async def readable(helix, wanted):
    """Those of some executions whose histories Temporal still gives."""
    found = set()
    for workflow_id, run_id in wanted:
        try:
            await helix.temporal.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
            found.add((workflow_id, run_id))
        except RPCError as error:
            assert error.status == RPCStatusCode.NOT_FOUND
    return found


async def owed(helix):
    every = list_cleanups(helix.store.transactor.backend, workflows_of(helix.app))
    return [cleanup async for cleanup in every]


async def collected(helix):
    async def nothing_is_owed():
        return not await owed(helix)

    await eventually(nothing_is_owed)


@pytest.mark.needs_temporal
async def test_every_history_of_a_tree_goes_and_no_other(serve, monkeypatch):
    monkeypatch.setattr(steps, "MAX_ACTIVITIES", 2)
    gate = Gate()
    script = call("wave"), call("subagent__x", message="go"), call("refund"), gate.then("done")
    helix = await serve(agent(*script, subagents=[agent("hi", name="x")]), agent("hi", name="b"))
    await turn(helix, "a")
    branch = await helix.session("s").branch(session_id="branch")
    await helix.session("s").approve((await helix.store.get_session("s")).pending[0].call_id)
    await gate.reached()
    live = await helix.store.transactor.load("s")
    await helix._dispatcher.move(live, live.run.route)
    (child,) = await helix.store.list_children("s")
    families = await family(helix, "s"), await family(helix, child.id)
    doomed = await executions(helix, 8, *families)
    kinds = [workflow_id.rpartition("__")[2].partition("-")[0] for workflow_id, _ in doomed]
    assert (kinds.count("turn") > 2, kinds.count("resume"), kinds.count("deadline")) == (True, 3, 1)

    assert await helix.store.delete_session("s")
    await turn(helix, "b")
    kept = await executions(helix, 2, await family(helix, "s"), await family(helix, branch.id))

    await collected(helix)
    assert (await readable(helix, doomed), await listed(helix, *families)) == (set(), set())
    assert await readable(helix, kept) == kept


@pytest.mark.needs_temporal
@pytest.mark.parametrize(
    ("status", "said"),
    [(RPCStatusCode.PERMISSION_DENIED, "refused"), (RPCStatusCode.UNAVAILABLE, "did not answer")],
)
async def test_what_temporal_does_not_delete_is_reported_and_stays_owed(
    serve, monkeypatch, caplog, status, said
):
    async def fail(*_, **__):
        raise RPCError("Not now.", status, b"")

    monkeypatch.setattr(collector, "INTERVAL", 3600)
    helix = await serve(agent("hi"))
    await turn(helix, "a", owner="ada")
    doomed = await executions(helix, 1, await family(helix, "s"))
    with monkeypatch.context() as patch:
        patch.setattr(helix.temporal.workflow_service, "delete_workflow_execution", fail)
        erased = await helix.erase(owner="ada")

    assert (erased.sessions, erased.workflows, erased.pending) == (("s",), 0, 1)
    assert said in erased.problems[0]
    assert said in caplog.text
    assert said in (await _stuck_deletes(helix.store, helix.app, TEMPORAL)).detail
    assert await readable(helix, doomed) == doomed

    async def erased_again():
        return not (await helix.erase(owner="ada")).pending

    await eventually(erased_again)
    assert await readable(helix, doomed) == set()


@pytest.mark.durable
async def test_erase_takes_all_of_one_owner_and_can_be_run_again(serve, client):
    gate = Gate()
    parent = agent(call("subagent__x", message="go"), "done", subagents=[agent("hi", name="x")])
    helix = await serve(parent, agent(call("refund"), name="p"), agent(gate.then("x"), name="live"))
    await turn(helix, "a", "pineapple", "done", owner="ada", tags={"plan": "pro"})
    await turn(helix, "p", "pineapple", "paused", owner="ada")
    await turn(helix, "a", "pineapple", "bob's", owner="bob", tags={"plan": "pro"})
    await helix.session("done").branch(session_id="branch")
    await helix.execute("live", "pineapple", session_id="live", owner="ada")
    await gate.reached()
    await helix.execute("live", "more", session_id="live", owner="ada", if_busy="queue")
    elsewhere = await client(app="other")
    await elsewhere.create_session("other app's", "a", owner="ada")

    erased = await helix.erase(owner="ada")

    assert (erased.sessions, erased.children) == (("branch", "done", "live", "paused"), 1)
    assert not erased.problems
    await eventually(lambda: gate.cancellations)
    assert [s.id for s in await helix.sessions(search="pineapple")] == ["bob's"]
    assert [s.id for s in await helix.sessions(tags={"plan": "pro"})] == ["bob's"]
    await collected(helix)
    left = await helix.store.transactor.backend.list_sessions(Query(100, owner="ada"))
    assert [parse_session(record).id for record in left] == ["other app's"]
    again = await helix.erase(owner="ada")
    assert (again.sessions, again.workflows, again.pending) == ((), 0, 0)


@pytest.mark.parametrize("owner", [None, "", 7])
async def test_erase_refuses_to_go_without_an_owner(client, owner):
    helix = await client()
    await helix.create_session("nobody's", "a")

    with pytest.raises(HelixError, match="An owner must be a non-empty string"):
        await helix.erase(owner=owner)

    assert len(await helix.sessions()) == 1


async def test_a_cleanup_reads_as_a_child_to_a_release_that_knows_none(serve, monkeypatch):
    monkeypatch.setattr(collector, "SETTLE", timedelta(hours=1))
    helix = await serve(agent("hi"))
    await turn(helix, "a")
    await helix.session("s").delete()

    (record,) = await helix.store.transactor.backend.list_sessions(Query(100))

    assert not is_session(record)
    assert (parse_session(record).format, bool(parse_session(record).parent)) == (1, True)


async def test_a_worker_drops_the_folder_of_a_deleted_session(serve, monkeypatch, tmp_path):
    def note(ctx: ToolContext) -> str:
        (ctx.workspace / f"{ctx.owner}.txt").write_text("private")
        return "noted"

    def files():
        return {path.name for path in Path(tempfile.tempdir).glob("helix-workspaces-*/*/*.txt")}

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(workspace_cache, "CHECK_INTERVAL", 0.05)
    helix = await serve(agent(call("note"), "done", tools=[note], workspace=True))
    await asyncio.gather(*(turn(helix, "a", session_id=who, owner=who) for who in ("ada", "bob")))
    assert files() == {"ada.txt", "bob.txt"}

    await helix.erase(owner="ada")

    await eventually(lambda: files() == {"bob.txt"})


async def test_the_howto_erases_an_owner(services, tmp_path):
    env = as_variables(services)

    assert await run_howto("how-to/erasing.md", tmp_path, env) == "('hello',) ()\n"
