"""Worker processes are replaced, and a version rolled back, under constant traffic."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import count, groupby
from uuid import uuid4

import pytest

from helix_temporal import connect
from tests.support.commands import HELIX, ROOT, started
from tests.support.waiting import eventually

USERS, TURNS_A_SESSION, TURNS_A_VERSION = 8, 5, 125


@dataclass
class Turn:
    text: str
    may_start_on: set[str]
    """One version, or two if its start overlapped a cutover."""
    may_migrate: bool = False


class Site:
    """Worker processes, the turns sent to them, and where each of those should have run."""

    def __init__(self, helix, stack, folder, env):
        self.helix, self.folder, self._stack, self._env = helix, folder, stack, env
        self.workers, self.sessions = {}, defaultdict(list)
        self.versions = ["v1"]
        """Each that has been current, or is becoming so."""
        self.settled = 0
        """The index of the last one whose cutover has returned."""
        self.is_migrating = self.is_closing = False
        self._ended = Counter()

    async def start(self, version):
        arguments = "worker", ROOT / "tests/support/apps/stamping.py", "--version", version
        worker = started(
            HELIX, *arguments, cwd=self.folder, env=self._env | {"TEST_VERSION": version}
        )
        self.workers[version] = await self._stack.enter_async_context(worker)

    async def switch(self, version, command):
        self.versions.append(version)
        await command
        self.settled += 1

    async def remove(self, version):
        self.workers[version].process.terminate()
        assert (await self.workers[version].ends()).status == 0
        await self.helix.deploy.retire(version)

    async def turn(self, session_id, text):
        earliest = self.settled
        run = await self.helix.execute("a", text, session_id=session_id)
        turn = Turn(text, set(self.versions[earliest:]))
        self.sessions[session_id].append(turn)
        result = await run.result()
        assert result.status == "completed", result
        turn.may_migrate = self.is_migrating
        self._ended[earliest] += 1

    async def user(self, name):
        for n in count():
            if self.is_closing:
                return
            await self.turn(f"{name}-{n // TURNS_A_SESSION}", f"{name}-turn-{n}")

    async def serves_its_share(self):
        await eventually(lambda: self._ended[self.settled] >= TURNS_A_VERSION, timeout=120)

    async def stamps(self, session_id):
        """The versions on which each turn's model and tool ran, in order, by its message."""
        turns = []
        for message in await self.helix.session(session_id).messages():
            if message.role == "user":
                turns.append((message.text, []))
            elif message.calls:
                turns[-1][1].append(json.loads(message.calls[0].text)["model"])
            else:
                turns[-1][1].append(message.text.removesuffix(f" {turns[-1][0]}"))
        return turns


@pytest.fixture
async def site(temporal_address, postgres_url, tmp_path):
    settings = {"temporal": temporal_address, "store": postgres_url, "app": uuid4().hex}
    env = {f"HELIX_{name.upper()}": value for name, value in settings.items()}
    async with connect(**settings) as helix, AsyncExitStack() as stack:
        yield Site(helix, stack, tmp_path, env)


@pytest.mark.full
async def test_two_deploys_and_a_rollback_under_traffic_lose_nothing(site):
    deploy = site.helix.deploy
    await site.start("v1")
    await site.workers["v1"].prints("Worker ready")

    async def begin_long_turn(name):
        tasks.create_task(site.turn(name, name))
        await eventually(lambda: name in site.sessions)

    async def drain_held_up_by(name, version):
        assert name in [run.session_id for run in (await deploy.drain(version, timeout=0)).runs]
        (site.folder / name).touch()
        assert (await deploy.drain(version)).is_done

    async with asyncio.TaskGroup() as tasks:
        for user in range(USERS):
            tasks.create_task(site.user(f"user{user}"))
        await site.start("v2")
        await site.serves_its_share()

        await site.workers["v2"].prints("Worker ready")
        await begin_long_turn("long-1")
        await site.switch("v2", deploy.cutover("v2"))
        await drain_held_up_by("long-1", "v1")
        await site.serves_its_share()

        await begin_long_turn("long-2")
        await site.switch("v1", deploy.rollback())
        await drain_held_up_by("long-2", "v2")
        await site.remove("v2")
        await site.start("v3")
        await site.serves_its_share()

        await site.workers["v3"].prints("Worker ready")
        await begin_long_turn("long-3")
        await site.switch("v3", deploy.cutover("v3"))
        await eventually(lambda: "long-3" in (site.folder / "calls").read_text())
        site.is_migrating = True
        assert (await deploy.drain("v1", migrate=True)).is_done
        await site.remove("v1")
        (site.folder / "long-3").touch()
        await site.serves_its_share()
        site.is_closing = True

    paths, calls = {}, Counter((site.folder / "calls").read_text().split())
    for session_id, sent in site.sessions.items():
        stored = await site.stamps(session_id)
        assert [text for text, _ in stored] == [turn.text for turn in sent]
        for turn, (text, stamps) in zip(sent, stored, strict=True):
            path = paths[text] = [version for version, _ in groupby(stamps)]
            allowed = [[version] for version in turn.may_start_on]
            if turn.may_migrate and "v1" in turn.may_start_on:
                allowed.append(["v1", "v3"])
            assert path in allowed, turn
            assert len(stamps) == 2 * calls[text] + 1
            assert calls[text] == 1 or text.startswith("long")
    assert len(paths) >= 500
    assert [paths[f"long-{n}"] for n in (1, 2, 3)] == [["v1"], ["v2"], ["v1", "v3"]]
    assert [(v.name, v.stage, v.workers, v.runs) for v in (await deploy.status()).versions] == [
        *(("v1", "retired", 0, 0), ("v2", "retired", 0, 0), ("v3", "live", 1, 0))
    ]
