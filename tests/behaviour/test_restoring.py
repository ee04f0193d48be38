"""Restoring the store from a backup, with each database's own tools, and Temporal left as it is."""

import re
import shutil
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from helix_activities.tool_call.activity import expire_call
from helix_temporal import Agent, Hooks, ToolContext, tool
from helix_temporal.core.activity_payloads import ExpireInput
from helix_temporal.core.messages import ToolCallPart
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker
from helix_workers.embedded import program
from helix_workers.testing import InProcessEngine, in_process
from tests.support.invariants import broken_invariants
from tests.support.looking import closed, turn
from tests.support.servers import RedisServer
from tests.support.waiting import Gate, eventually

QUICK = Timing(grace=0, retry_delay=0.01)


class Sqlite:
    def __init__(self, url):
        self.url, self._file = url, Path(url.removeprefix("sqlite:///"))
        self._copy = self._file.with_name("copy.db")

    def back_up(self):
        with closing(sqlite3.connect(self._file)) as db, closing(sqlite3.connect(self._copy)) as to:
            db.backup(to)

    def restore(self):
        for file in self._file.parent.glob(f"{self._file.name}*"):
            file.unlink()
        shutil.copy(self._copy, self._file)


class Postgres:
    def __init__(self, url, folder):
        self.url, self._copy = url, folder / "copy"

    def back_up(self):
        schema = re.search(r"test_\w+", self.url)[0]
        self._run("pg_dump", "--format", "custom", "--file", self._copy, "-n", schema, self.url)

    def restore(self):
        self._run("pg_restore", "--clean", "--dbname", self.url, self._copy)

    def _run(self, name, *arguments):
        subprocess.run([program("postgres").with_name(name), *arguments], check=True)


class Redis:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._server = stack.enter_context(RedisServer(folder / "old"))
        self.url = self._server.url

    def back_up(self):
        self._server.call("SAVE")
        (self._folder / "new").mkdir()
        shutil.copy(self._folder / "old" / "dump.rdb", self._folder / "new")

    def restore(self):
        server = self._stack.enter_context(RedisServer(self._folder / "new", "--appendonly", "no"))
        server.call("CONFIG", "SET", "appendonly", "yes")
        self.url = server.url


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def database(request, tmp_path, stack):
    if request.param == "redis":
        return Redis(tmp_path, stack)
    url = request.getfixturevalue(f"{request.param}_url")
    return Sqlite(url) if request.param == "sqlite" else Postgres(url, tmp_path)


class Shop:
    """Its model calls the tools that the user's message names, one in each step."""

    def __init__(self):
        self.keys = defaultdict(list)
        self.gates = defaultdict(Gate)

        def charge(ctx: ToolContext[None]) -> None:
            self.keys["charge"].append(ctx.idempotency_key)

        async def hold(ctx: ToolContext[None]) -> None:
            self.keys[f"hold {ctx.session_id}"].append(ctx.idempotency_key)
            await self.gates[ctx.session_id].pass_through()

        async def stall() -> None:
            await self.gates["stall"].pass_through()

        def refund(ctx: ToolContext[None]) -> None:
            self.keys["refund"].append(ctx.idempotency_key)

        def note(ctx, subject):
            self.keys["hooks"].append(ctx.idempotency_key)

        tools = [charge, tool(hold, idempotent=True), tool(stall, idempotent=True)]
        tools.append(tool(refund, approval=True, timeout=timedelta(hours=1)))
        hooks = Hooks(before_model=note, before_tool=note, after_tool=note, on_complete=note)
        child = Agent("child", model=ScriptedModel(self.reply), tools=[charge])
        self.agent = Agent(
            "a", model=ScriptedModel(self.reply), tools=tools, hooks=hooks, subagents=[child]
        )

    def reply(self, request):
        asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
        done = sum(message.role == "assistant" for message in request.messages[asked:])
        match request.messages[asked].text.split()[done:]:
            case []:
                return "done"
            case ["child", *_]:
                return call("subagent__child", message="charge")
            case [name, *_]:  # As some providers do, it numbers its calls.
                return ToolCallPart(call_id=f"call_{len(request.messages)}", name=name, text="{}")

    def take_keys(self):
        keys, self.keys = self.keys, defaultdict(list)
        return keys


def every(keys):
    return {key for some in keys.values() for key in some}


async def has_no_backlog(helix):
    return not (await helix.store.transactor.load("s")).backlog


async def test_new_work_gets_no_key_or_id_of_lost_work(sqlite_url):
    shop, database, seen = Shop(), Sqlite(sqlite_url), []
    async with in_process([shop.agent], store=sqlite_url) as helix:
        await turn(helix, "a", "charge")
        await eventually(partial(has_no_backlog, helix))
    database.back_up()

    engine = InProcessEngine()  # It remembers the lost workflows' ids.
    for _ in ("lost", "new"):
        shop.take_keys()
        async with in_process([shop.agent], store=sqlite_url, engine=engine) as helix:
            assert (await turn(helix, "a", "charge child")).output == "done"
            record = await helix.store.transactor.load("s")
            sessions = {listed.id for listed in await helix.sessions()} - {"s"}
        ids = {record.run.trace.id, record.fence, *sessions}
        seen.append(every(shop.keys) | ids)
        assert len(shop.keys["charge"]) == 2
        database.restore()

    assert seen[0] & seen[1] == set()


async def test_the_timer_of_a_lost_wait_does_not_expire_a_new_one(sqlite_url):
    shop = Shop()
    async with in_process([shop.agent], store=sqlite_url) as helix:
        await turn(helix, "a", "refund")
        record = await helix.store.transactor.load("s")
        [(opening, deadline)] = record.head.deadlines.items()
        lost = ExpireInput(
            session_id="s",
            incarnation=record.incarnation,
            opening=opening,
            deadline=deadline.timestamp() - 3000,
        )

        await expire_call(SimpleNamespace(commit=helix.store.transactor.commit), lost)

        assert (await helix.store.transactor.load("s")).head.deadlines == {opening: deadline}


async def empty_namespace(address):
    name = f"restored-{uuid4().hex}"
    client = await Client.connect(address, namespace=name)
    await client.workflow_service.register_namespace(
        RegisterNamespaceRequest(
            namespace=name, workflow_execution_retention_period=Duration(seconds=86400)
        )
    )
    return client


@pytest.mark.full
@pytest.mark.parametrize("namespace", ["empty", "kept"])
async def test_the_documented_restore_works(database, namespace, temporal_address):
    shop, app = Shop(), f"app-{uuid4()}"

    def worker(version, temporal=temporal_address):
        options = {"temporal": temporal, "store": database.url, "app": app}
        return Worker([shop.agent], version=version, timing=QUICK, **options)

    async def approve(helix):
        session = helix.session("waits")
        await session.approve((await session.info()).pending[0].call_id)
        await completes(helix, "waits")

    async def completes(helix, session_id):
        async def has_ended():
            return (await helix.session(session_id).info()).status == "completed"

        await eventually(has_ended, 120)

    async with worker("v1") as v1:
        helix = v1.client()
        await turn(helix, "a", "charge", "idle")
        await turn(helix, "a", "refund", "waits")
        ended = await helix.execute("a", "hold", session_id="ends")
        await helix.execute("a", "hold charge charge stall", session_id="runs on")
        await shop.gates["ends"].reached()
        await shop.gates["runs on"].reached()
        database.back_up()
        before = shop.take_keys()

        shop.gates["ends"].open()
        shop.gates["runs on"].open()
        await closed(helix, ended.workflow_id)
        await approve(helix)
        await turn(helix, "a", "charge child", "idle")
        await helix.execute("a", "stall", session_id="idle")
        await shop.gates["stall"].reached(2)
    lost = shop.take_keys()

    database.restore()
    shop.gates["stall"].open()
    temporal = await empty_namespace(temporal_address) if namespace == "empty" else temporal_address
    version = "v2" if namespace == "empty" else "v1"
    async with worker(version, temporal) as restarted:
        helix = restarted.client()
        await helix.deploy.cutover(version)
        if version != "v1":
            assert (await helix.deploy.drain("v1", timeout=60)).is_done
        for message in ("charge child", "stall"):
            assert (await turn(helix, "a", message, "idle")).output == "done"
        await approve(helix)
        await completes(helix, "runs on")
        await completes(helix, "ends")

        assert await helix.deploy.stuck() == []
        assert await broken_invariants(helix.store) == []

    assert len(shop.keys["charge"]) == 4
    assert set(shop.keys["charge"]) & every(lost) == set()
    assert shop.keys["refund"] == lost["refund"]
    assert all(shop.keys[call] == before[call] for call in ("hold runs on", "hold ends"))
