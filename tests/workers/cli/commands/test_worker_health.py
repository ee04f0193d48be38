"""`helix worker` in production: its probes, metrics and logs, and how it stops."""

import asyncio
import json
import socket
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import asyncpg
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from helix_temporal import connect
from tests.support.commands import until
from tests.support.looking import transcript, turn
from tests.support.tls import tls_front
from tests.support.waiting import eventually

APP = """
import logging

async def work() -> str:
    logging.getLogger("shop").info("Working at postgresql://me:hunter2@db")
    Path("begun").touch()
    await gate()
    return "worked"

agent = Agent("a", model=ScriptedModel(call("work"), echo), tools=[work])
inventive = Agent("b", model=ScriptedModel(call("made_up"), "Sorry."))
mute = Agent("c", model=ScriptedModel())
"""


async def get(url):
    def fetch():
        try:
            response = build_opener(ProxyHandler({})).open(url)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    return await asyncio.to_thread(fetch)


def total(exposition, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


async def test_a_worker_is_measured_and_on_sigterm_is_unready_until_its_tool_ends(project):
    project.write_app(APP)
    app = uuid4().hex
    project.env |= {"HELIX_APP": app, "HELIX_VERSION": "v7", "HELIX_LOG_FORMAT": "json"}
    where = {"temporal": project.env["HELIX_TEMPORAL"], "data_dir": project.folder / ".helix"}

    async with (
        connect(app=app, **where) as helix,
        project.start("worker", "app.py", "--port", "0", "--concurrency", "2") as worker,
    ):
        await worker.prints("\n")
        url = json.loads(worker.out)["message"].split()[-1]
        assert (await get(f"{url}/readyz"))[0] == 200
        await turn(helix, "b", session_id="b")
        await turn(helix, "c", session_id="c")
        run = await helix.execute("a", "go", session_id="s")
        await until((project.folder / "begun").exists)

        worker.process.terminate()
        await worker.prints("Stopping", on="err")
        assert await get(f"{url}/readyz") == (503, '{"ready":false,"worker":"stopping"}')
        assert (await get(f"{url}/healthz"))[0] == 200
        _, metrics = await get(f"{url}/metrics")
        await helix.execute("b", "too late", session_id="late")
        project.open_gate()
        await worker.ends()

        assert worker.status == 0
        assert (await transcript(helix))[-1] == "work -> worked"
        assert await transcript(helix, "late") == ["user: too late"]

    assert url.startswith("http://127.0.0.1:")
    assert total(metrics, "helix_model_requests_total", agent="b", outcome="ok") == 2
    assert total(metrics, "helix_model_request_seconds_bucket", agent="b", le="+Inf") == 2
    assert total(metrics, "helix_model_tokens_total", agent="b", kind="output") > 0
    assert total(metrics, "helix_tool_calls_total", tool="other", outcome="unknown_tool") == 1
    assert total(metrics, "helix_runs_total", agent="b", outcome="completed") == 1
    assert total(metrics, "helix_runs_total", agent="c", outcome="failed") == 1
    assert total(metrics, "temporal_request_total") > 0
    assert total(metrics, "helix_run_seconds_bucket", agent="b", le="900") == 1
    assert total(metrics, "temporal_request_latency_bucket", le="900") > 0
    assert total(metrics, "process_resident_memory_bytes") > 0
    assert "made_up" not in metrics
    [line] = [line for line in map(json.loads, worker.err.splitlines()) if line["logger"] == "shop"]
    assert (line["session"], line["run"], line["version"]) == ("s", run.id, "v7")
    assert line["message"] == "Working at postgresql://me:***@db"


async def test_a_worker_is_alive_but_not_ready_while_temporal_is_away(project, temporal_address):
    authority = trustme.CA()
    project.env |= {"HELIX_VERSION": "", "HELIX_GRACE": ""}
    project.env["TEMPORAL_TLS_SERVER_CA_CERT_DATA"] = authority.cert_pem.bytes().decode()

    async def is_ready():
        return (await get(f"{url}/readyz"))[0] == 200

    async with (
        tls_front(temporal_address, authority) as front,
        project.start("worker", "app.py", "--port=0", "--temporal", front.address) as worker,
    ):
        await worker.prints("\n")
        url = worker.out.split()[-1]
        front.cut()
        status, body = await get(f"{url}/readyz")
        assert (status, json.loads(body)["temporal"]) == (503, "unreachable")
        assert (await get(f"{url}/healthz"))[0] == 200
        front.is_up = True
        await eventually(is_ready)


async def test_a_port_that_is_taken_is_one_line_of_the_log(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        project.env["HELIX_PORT"] = str(taken.getsockname()[1])
        worker = await project.helix("worker", "app.py", "--log-format", "json")

    line = json.loads(worker.err)
    assert (worker.status, line["level"], line["code"]) == (1, "error", "validation_error")
    assert "Can't listen on port" in line["message"]


async def test_an_app_with_its_own_runtime_leaves_the_metrics_of_the_process(project):
    project.write_app(f"from temporalio.runtime import Runtime\nRuntime.default()\n{APP}")

    async with project.start("worker", "app.py", "--port=0") as worker:
        await worker.prints("\n")
        status, metrics = await get(f"{worker.out.split()[-1]}/metrics")

    assert (status, total(metrics, "process_open_fds") > 0) == (200, True)


@pytest.mark.full
async def test_a_read_only_database_fails_the_probe_and_explains_the_stuck_run(
    project, postgres_server, stack
):
    name, admin = f"test_{uuid4().hex}", await asyncpg.connect(postgres_server)
    stack.push_async_callback(admin.close)
    await admin.execute(f"CREATE DATABASE {name}")
    stack.push_async_callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
    store = urlsplit(postgres_server)._replace(path=f"/{name}").geturl()
    project.write_app(APP)
    project.env |= {"HELIX_APP": name, "HELIX_STORE": store}

    async def set_read_only(value):
        await admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        await admin.execute(sessions, name)

    async def store_is(state):
        status, body = await get(f"{url}/readyz")
        return (status, json.loads(body)["store"]) == (200 if state == "ok" else 503, state)

    async with (
        connect(app=name, temporal=project.env["HELIX_TEMPORAL"], store=store) as helix,
        project.start("worker", "app.py", "--port", "0") as worker,
    ):
        await worker.prints("\n")
        url = worker.out.split()[-1]
        run = await helix.execute("a", "go", session_id="s")
        await until((project.folder / "begun").exists)
        await set_read_only("on")
        project.open_gate()

        await worker.prints("read-only transaction", on="err")
        await eventually(lambda: store_is("unwritable"))
        await eventually(helix.deploy.stuck)
        stuck = await project.helix("deploy", "stuck")
        assert (stuck.status, "read-only transaction (store_failing)" in stuck.out) == (5, True)

        await set_read_only("off")
        assert (await run.result()).status == "completed"
        await worker.prints("takes writes again", on="err")
        await eventually(lambda: store_is("ok"))
