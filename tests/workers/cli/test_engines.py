"""The commands on the engines beside Temporal."""

import json
import re
import shlex
import signal
import sys

import httpx2
import pytest

from helix_temporal import HelixError, connect
from helix_workers.cli.commands.serve import connect_for_worker
from tests.support.commands import finished
from tests.support.engines import OTHER_ENGINES
from tests.support.stores import in_full
from tests.support.waiting import eventually

each_in_full = pytest.mark.parametrize("engine", [in_full(name) for name in OTHER_ENGINES])

CLERK = """
@tool(approval=True)
def refund() -> str:
    return "refunded"

agent = Agent("clerk", model=ScriptedModel(call("refund"), "Refunded."), tools=[refund])
"""

WITHOUT_TEMPORAL = """
import sys
sys.modules["temporalio"] = None  # Importing it now raises.
from helix_workers.cli import main
main()
"""


async def shown(project, text):
    async def is_shown():
        return text in (await project.helix("sessions", "show", "s")).out

    await eventually(is_shown)


@pytest.mark.parametrize("engine", ["process", in_full("dbos")])
async def test_a_turn_needs_neither_temporals_library_nor_a_server(bare_project, engine):
    programs = bare_project.folder / "programs"
    run = await finished(
        *(sys.executable, "-c", WITHOUT_TEMPORAL, "run", "app.py", "Hi", f"--engine={engine}"),
        cwd=bare_project.folder,
        env={"HELIX_PROGRAMS_DIR": str(programs)},
    )

    assert (run.status, run.out) == (0, "Heard: Hi\n"), run
    assert not programs.exists()
    assert not list(bare_project.folder.glob(".helix/temporal*"))


@each_in_full
async def test_no_other_command_needs_temporals_library(bare_project, engine):
    commands = ["chat app.py", "doctor", "migrate", "sessions list", "send-event key"]
    commands += ["deploy status", "deploy stuck", "deploy mend --all", "schedules list"]
    for command in commands:
        done = await finished(
            *(sys.executable, "-c", WITHOUT_TEMPORAL, *command.split()),
            cwd=bare_project.folder,
            env={"HELIX_ENGINE": engine},
        )
        assert done.status == 0, (command, done)


@each_in_full
async def test_the_demo_kills_a_worker_and_finishes(bare_project, engine):
    demo = await bare_project.helix("demo", "--engine", engine)

    assert demo.status == 0, demo
    assert "Temporal" not in demo.out
    assert "kill -9" in demo.out
    assert "charge_card ran 1 time, on worker 1\nship_parcel ran 1 time, on worker 2" in demo.out


@each_in_full
async def test_an_approval_reaches_a_worker_only_through_its_engine(bare_project, engine):
    bare_project.write_app(CLERK)
    paused = await bare_project.helix("run", "app.py", "Go", "--session=s", f"--engine={engine}")
    approve = shlex.split(re.search(r"helix (sessions approve .*)", paused.err)[1])

    wrong = await bare_project.helix(*(word for word in approve if "--engine" not in word))
    assert wrong.status == 1, wrong
    assert f"--engine {engine}" in wrong.err
    assert not list(bare_project.folder.glob(".helix/temporal*"))

    async with bare_project.start("worker", "app.py", f"--engine={engine}") as worker:
        await worker.prints("Worker ready")
        assert (await bare_project.helix(*approve)).status == 0
        await shown(bare_project, "Refunded.")


@each_in_full
@pytest.mark.parametrize("command", [["dev"], ["serve", "--worker"]], ids=" ".join)
async def test_a_server_with_a_worker_moves_the_app_and_answers(bare_project, engine, command):
    [other] = OTHER_ENGINES.keys() - {engine}
    await bare_project.helix("run", "app.py", "one", "--session=s", f"--engine={other}")

    async with bare_project.start(*command, "app.py", "--port=0", f"--engine={engine}") as server:
        await server.prints(" ready: ")
        url = re.search(r"http://\S+", server.out)[0]
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            about = (await http.get("/api/about")).json()
            assert (about.get("agents"), about.get("temporal_ui")) == (["echo"], None), about
            sent = await http.post("/api/sessions/s/messages", json={"message": "two"})
            assert sent.is_success, sent.text
        await shown(bare_project, "Heard: one | two")
        server.process.send_signal(signal.SIGTERM)
        await server.ends()

    assert server.status == 0, server


@pytest.mark.parametrize(
    "command",
    [
        "deploy check",
        "deploy status --temporal=localhost:7233",
        "doctor --namespace=n",
    ],
)
def test_what_needs_temporal_is_refused(in_process, monkeypatch, command):
    monkeypatch.setenv("HELIX_STORE", "memory")
    status, _, err = in_process(*command.split(), "--engine=process")
    assert status != 0
    assert "framework_needs_temporal" in err


@pytest.mark.parametrize("command", ["demo", "doctor", "deploy status"])
def test_an_unknown_engine_is_told_the_choices(in_process, monkeypatch, command):
    monkeypatch.setattr("helix_workers.cli.demo._clear_settings", lambda: None)
    status, _, err = in_process(*command.split(), "--engine=restate")
    assert status != 0
    assert all(name in err for name in ("temporal", *OTHER_ENGINES))


def test_the_demo_refuses_an_engine_that_it_cannot_start(in_process):
    status, _, err = in_process("demo", "--engine=cloudflare")
    assert status != 0
    assert "can't start a Cloudflare Worker" in err


def test_doctor_checks_the_chosen_engine(in_process, postgres_url, closed_port):
    def checks(*flags):
        _, out, _ = in_process("doctor", "--json", f"--store={postgres_url}", *flags)
        return {each["check"]: each["status"] for each in json.loads(out)["checks"]}

    assert checks("--engine=process")["process"] == "ok"
    assert checks("--engine=dbos")["dbos"] == "warning"
    _, out, _ = in_process("migrate", "--engine=dbos", f"--store={postgres_url}")
    assert "DBOS's tables are up to date" in out
    assert checks("--engine=dbos")["dbos"] == "ok"
    assert checks("--engine=dbos", f"--dbos=postgresql://{closed_port}/x")["dbos"] == "failed"
    assert "temporal" not in checks("--engine=dbos")


def test_doctor_makes_no_file_for_dbos_and_fails_one_that_is_no_database(in_process, tmp_path):
    file = tmp_path / "dbos.db"
    flags = "--engine=dbos", f"--dbos=sqlite:///{file}", f"--store=sqlite:///{tmp_path}/store.db"

    status, out, _ = in_process("doctor", *flags)
    assert (status, file.exists()) == (0, False)
    assert "the store is new" in out

    file.write_text("These are somebody's notes, and no database.")
    status, out, _ = in_process("doctor", *flags)
    assert status == 1
    assert "not a database" in out


async def test_a_server_whose_engine_cannot_be_opened_leaves_the_app_where_it_is(sqlite_url):
    options = {"engine": "process", "store": sqlite_url}
    async with connect_for_worker(**options):
        pass

    with pytest.raises(HelixError, match="DBOS can't use"):
        async with connect_for_worker(engine="dbos", dbos="typo", store=sqlite_url):
            pass

    async with connect(**options) as helix:
        await helix._dispatcher.tenure.check()


@pytest.mark.full
async def test_a_reload_on_the_process_engine_warns_of_no_second_worker(bare_project):
    async with bare_project.start("dev", "app.py", "--port=0", "--engine=process") as dev:
        await dev.prints("Worker ready: echo")
        bare_project.write_app(CLERK)
        await dev.prints("Worker ready: clerk")
        await dev.prints("Stopping a worker", on="err")

    assert "stands by" not in dev.err
