"""The process engine, with workers in processes of their own."""

import signal
import subprocess
import sys

import pytest

from helix_temporal import connect
from helix_temporal.engine.process.leader import LeaderRecord
from tests.support.apps.effects import Effects
from tests.support.engines import as_variables
from tests.support.fleet import Fleet
from tests.support.looking import results
from tests.support.waiting import eventually

NEVER_EXPIRES = {"heartbeat_timeout": 3600}
"""With this lease, only the lock can prove a death."""
QUICK = {"heartbeat_timeout": 2}


@pytest.fixture
def options(sqlite_url):
    return {"engine": "process", "store": sqlite_url}


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


@pytest.fixture
async def fleet(options, effects, tmp_path):
    own = {"TEST_EFFECTS": str(effects.path), "TMPDIR": str(tmp_path)}
    fleet = Fleet(as_variables(options) | own)
    yield fleet
    await fleet.kill()


@pytest.fixture
async def helix(options):
    async with connect(**options) as helix:
        yield helix


async def lingering(helix, effects, count=1):
    runs = [await helix.execute("a", "linger pay", session_id=f"s{n}") for n in range(count)]
    await eventually(lambda: len(effects.lines) == count)
    effects.add("go")
    return runs


async def test_after_sigkill_the_next_start_carries_every_run_on(fleet, helix, effects):
    worker = await fleet.start("held", timing=NEVER_EXPIRES)
    runs = await lingering(helix, effects, 3)

    await fleet.kill(worker)
    runs.append(await helix.execute("a", "pay"))
    await fleet.start("held", timing=NEVER_EXPIRES)

    assert [(await run.result()).output for run in runs] == ["paid"] * 4
    assert [r.error_code for r in await results(helix, "s0")] == ["outcome_unknown", None]
    assert (effects.lines.count("linger"), effects.lines.count("pay")) == (3, 4)


@pytest.mark.full
async def test_one_of_two_standbys_takes_over(fleet, helix, effects):
    worker, *_ = [await fleet.start("held", timing=NEVER_EXPIRES) for _ in range(3)]
    [run] = await lingering(helix, effects)

    await fleet.kill(worker)

    assert (await run.result()).output == "paid"
    assert effects.lines == ["linger", "go", "pay"]


@pytest.mark.full
async def test_without_the_lock_file_the_lease_decides(fleet, helix, effects, tmp_path):
    worker = await fleet.start("held", timing=QUICK)
    [run] = await lingering(helix, effects)
    [lock] = tmp_path.glob("helix-*.lock")

    await fleet.kill(worker)
    lock.unlink()
    await fleet.start("held", timing=QUICK)

    assert (await run.result()).output == "paid"


@pytest.mark.full
async def test_a_frozen_leader_that_wakes_gives_way(fleet, helix, effects, tmp_path):
    frozen = await fleet.start("held", timing=QUICK | {"grace": 0})
    [run] = await lingering(helix, effects)
    frozen.send_signal(signal.SIGSTOP)
    relief = await fleet.start("held", timing=QUICK)
    assert (await run.result()).output == "paid"

    frozen.send_signal(signal.SIGCONT)
    await fleet.kill(relief)

    assert (await (await helix.execute("a", "pay")).result()).output == "paid"
    assert effects.lines == ["linger", "go", "pay", "pay"]


@pytest.mark.full
async def test_a_leader_that_gave_way_keeps_the_result_of_its_thread(fleet, helix, effects):
    frozen = await fleet.start("held", timing=QUICK)
    run = await helix.execute("a", "pay", session_id="s")
    await eventually(lambda: effects.lines)
    frozen.send_signal(signal.SIGSTOP)
    relief = await fleet.start("held", timing=QUICK)
    await run.result()

    async def leads_again():
        leader = await LeaderRecord(helix.store, helix.store.app).read()
        return leader.process.startswith(f"process {frozen.pid} ")

    frozen.send_signal(signal.SIGCONT)
    await fleet.kill(relief)
    await eventually(leads_again)
    effects.add("go")

    [late] = await eventually(lambda: helix.store.list_late_answers("s"))
    assert late.result.text == "paid"


def test_a_command_starts_no_server_and_never_imports_temporal(tmp_path):
    (tmp_path / "app.py").write_text(
        "from helix_temporal import Agent\n"
        "from helix_temporal.testing import ScriptedModel\n"
        "agent = Agent('a', model=ScriptedModel('Hello.'))\n"
    )
    command = ["-m", "helix_workers.cli", "run", "app.py", "hi", "--engine", "process"]

    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *command], cwd=tmp_path, capture_output=True, text=True
    )

    assert (ran.returncode, ran.stdout.strip()) == (0, "Hello.")
    assert " temporalio" not in ran.stderr
    assert [each.name for each in (tmp_path / ".helix").iterdir() if each.is_dir()] == []
