"""The first release, installed from git, is upgraded to today's code under traffic."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest

from helix_temporal import connect
from helix_temporal.schedules.firing import timer_id
from helix_temporal.testing.contract.scenarios import contents
from tests.formats.upgrade import client
from tests.histories.record import SETS
from tests.support.commands import HELIX, ROOT, UV, finished, run, started
from tests.support.engines import ended
from tests.support.invariants import broken_invariants
from tests.support.looking import turn
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

FIRST_RELEASE = "0d6b433"
HERE = Path(__file__).parent
WIDTH = 10


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The folder of the first release's programs."""
    venv = tmp_path_factory.mktemp("release")
    run(UV, "venv", "--python", sys.executable, venv, cwd=venv)
    # From the project's root, so that it gets the dependencies that are tested.
    run(UV, "pip", "install", "--python", venv, f"git+{ROOT.as_uri()}@{FIRST_RELEASE}", cwd=ROOT)
    return venv / "bin"


class Site:
    """The processes of both releases, on one store."""

    def __init__(self, release, folder, settings, stack):
        self.folder, self._stack = folder, stack
        self._old = release / "python", HERE / "client.py"
        self._old_client = None
        self._helix = {"v1": release / "helix", "v2": HELIX}
        self._env = {f"HELIX_{name.upper()}": value for name, value in settings.items()}

    async def start_worker(self, version):
        worker = started(
            *(self._helix[version], "worker", HERE / "app.py", "--version", version),
            cwd=self.folder,
            env=self._env | {"TEST_VERSION": version},
        )
        worker = await self._stack.enter_async_context(worker)
        await worker.prints("Worker ready")
        return worker

    async def start_old_client(self, user):
        talking = started(*self._old, "talk", user, cwd=self.folder, env=self._env)
        self._old_client = await self._stack.enter_async_context(talking)
        return self._old_client

    async def ask_old_client(self, *command):
        done = await finished(*self._old, *command, cwd=self.folder, env=self._env)
        assert done.status == 0, done
        return json.loads(done.out)

    def lines(self, name):
        return (
            (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []
        )

    async def each_kind_of_turn(self, version, *users):
        """Wait until `version` has served each of `users` each kind of turn, from now on."""
        wanted = {(user, kind, version) for user in users for kind in client.KINDS}
        earlier = len(self.lines("turns"))

        def served():
            assert not (self._old_client and self._old_client.status), self._old_client
            turns = map(str.split, self.lines("turns")[earlier:])
            return wanted <= {(session.split("-")[0], kind, by) for session, kind, _, by in turns}

        await eventually(served, timeout=180)


async def stop(worker):
    worker.process.terminate()
    assert (await worker.ends()).status == 0, worker


async def formats(helix):
    listed = await helix.store.list_sessions(children=True, limit=100_000)
    return {each.id: (await helix.store.transactor.load(each.id)).format for each in listed}


REPLAY = """
import asyncio, gzip, sys
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from helix_workflows import WORKFLOWS

history = WorkflowHistory.from_json("id", gzip.open(sys.argv[1], "rt").read())
asyncio.run(Replayer(workflows=WORKFLOWS).replay_workflow(history))
"""


def test_the_first_release_replays_steps_that_were_one_activity(release, tmp_path):
    run(
        release / "python",
        "-c",
        REPLAY,
        SETS / "14-early-requests/quick_steps-0.json.gz",
        cwd=tmp_path,
    )


async def test_an_upgrade_and_a_rollback_under_traffic_fail_no_turn(
    release, services, tmp_path, stack
):
    settings = services | {"app": uuid4().hex}
    site = Site(release, tmp_path, settings, stack)
    v1 = await site.start_worker("v1")
    old_client = await site.start_old_client("old")
    assert await site.ask_old_client("pause", "waiting") == WIDTH
    await site.each_kind_of_turn("v1", "old")

    helix = await stack.enter_async_context(connect(**settings))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(client.talk(helix, "new", tmp_path))
        await site.start_worker("v2")
        in_flight = await helix.execute("a", "hold held", session_id="in flight")
        await helix.deploy.cutover("v2")
        await site.each_kind_of_turn("v2", "old", "new")
        (tmp_path / "held").touch()
        assert (await in_flight.result()).output == "held by v1"
        assert (await helix.deploy.drain("v1")).is_done
        await stop(v1)

        # Until v1 is retired, the first release opens the store and serves every session.
        v1 = await site.start_worker("v1")
        await helix.deploy.rollback()
        await site.each_kind_of_turn("v1", "old", "new")
        await helix.deploy.cutover("v2")
        assert (await helix.deploy.drain("v1")).is_done
        for user in "old", "new":
            (tmp_path / f"stop-{user}").touch()
    assert (await old_client.ends()).status == 0, old_client

    assert set((await formats(helix)).values()) == {1}
    names = [listed.id for listed in await helix.sessions(limit=100_000)]
    seen = {name: await client.read(helix, name) for name in names}
    assert await site.ask_old_client("read", *names) == seen
    assert any("model_backoff" in view["events"] for view in seen.values())

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(client.talk(helix, "later", tmp_path))
        await stop(v1)
        await helix.deploy.retire("v1")
        await site.each_kind_of_turn("v2", "later")
        (tmp_path / "stop-later").touch()
    assert (await client.approve_all(helix.session("waiting"))).output == "waiting by v2"

    assert (await formats(helix))["waiting"] == 2
    assert await site.ask_old_client("read", "waiting") == {"waiting": "state_format_too_new"}
    assert await broken_invariants(helix.store) == []
    jobs = ["held", *(f"waiting.{n}" for n in range(WIDTH))]
    for _, kind, name, _ in map(str.split, site.lines("turns")):
        jobs += [f"{name}.{n}" for n in range(WIDTH)] if kind in ("wide", "tree") else [name]
        jobs += [f"{name}.again"] if kind == "edit" else []
    assert Counter(site.lines("calls")) == Counter(jobs)
    runs = [
        run for s in await helix.sessions(limit=100_000) for run in await helix.session(s.id).runs()
    ]
    completed = {run.id for run in runs if run.status == "completed"}
    await eventually(lambda: completed <= set(site.lines("hooks")))


async def test_the_first_release_reads_continues_and_deletes_a_session_with_step_records(
    release, services, tmp_path, stack
):
    settings = services | {"app": uuid4().hex}
    site = Site(release, tmp_path, settings, stack)
    await site.start_worker("v1")
    await site.start_worker("v2")
    helix = await stack.enter_async_context(connect(**settings))
    session = helix.session("s")
    for version in ("v2", "v1", "v2"):
        await helix.deploy.cutover(version)
        assert (await turn(helix, "a", "plain job")).output == f"job by {version}"

    assert [step.version for step in await session.steps()] == ["v2", "v2", None, None, "v2", "v2"]
    assert (await session.request()).messages == (await session.messages())[:-1]
    assert await site.ask_old_client("read", "s") == {"s": await client.read(helix, "s")}
    branch = helix.session(await site.ask_old_client("branch", "s"))
    assert {step.record for step in await branch.steps()} == {"none"}
    assert await broken_invariants(helix.store) == []
    await site.ask_old_client("delete", "s")
    assert not any((await contents(helix.store, "s")).values())


async def test_a_schedule_whose_timer_the_first_release_takes_still_fires_once(
    release, services, tmp_path, stack
):
    settings = services | {"app": uuid4().hex}
    site = Site(release, tmp_path, settings, stack)
    v1 = await site.start_worker("v1")
    helix = await stack.enter_async_context(connect(**settings))
    await helix.schedules.create("s", "a", "work scheduled", every=1, owner="ada")
    timer = timer_id(await helix.schedules._records.get("s"))

    assert await ended(helix, timer) == "completed"
    await helix.schedules.create(
        "s", "a", "work scheduled", every=86_400, owner="ada", session_id="chat"
    )
    v2 = await site.start_worker("v2")

    async def fired():
        last = (await helix.schedules.get("s")).last
        return last and last.status == "completed"

    await eventually(fired)
    [run] = await helix.store.list_runs("chat")
    assert run.version == "v1"
    await asyncio.gather(stop(v1), stop(v2))
