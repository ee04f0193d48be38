"""`helix doctor` and `helix migrate`, with Cloudflare's stores and engine."""

import json
import sys

import pytest

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel
from helix_workers import local
from tests.cloudflare.miniflare import TOKEN
from tests.support.stores import on
from tests.support.waiting import eventually


@pytest.fixture
def doctor(in_process):
    def doctor(*flags):
        status, printed, _ = in_process("doctor", "--json", *flags)
        assert TOKEN not in printed
        checks = json.loads(printed)["checks"]
        return status, {each["check"]: f"{each['status']} {each['detail']}" for each in checks}

    return doctor


@pytest.mark.cloudflare
@on("d1", "do")
def test_migrate_does_what_doctor_only_advises(store_url, doctor, in_process):
    flags = "--engine", "cloudflare", "--store", store_url
    for _ in range(2):
        status, checks = doctor(*flags)
        assert status == 0
        assert checks["cloudflare"].endswith("with the workflow driver")
        assert checks["migrations"].startswith("warning format 0 of 1")

    status, printed, _ = in_process("migrate", *flags)

    assert (status, "from format 0 to 1" in printed, TOKEN in printed) == (0, True, False)
    assert doctor(*flags)[1]["migrations"] == "ok format 1"
    assert "is up to date" in in_process("migrate", *flags)[1]


@pytest.mark.cloudflare
def test_doctor_names_the_variable_of_a_wrong_token(d1_url, doctor, monkeypatch):
    monkeypatch.setenv("HELIX_CLOUDFLARE_TOKEN", "another-token")

    status, checks = doctor("--engine", "cloudflare", "--store", d1_url.replace(f":{TOKEN}@", ""))

    assert status == 1
    for name in "cloudflare", "store":
        assert checks[name].startswith("failed")
        assert "Check HELIX_CLOUDFLARE_TOKEN." in checks[name]


@pytest.mark.cloudflare
@pytest.mark.full
async def test_doctor_and_stuck_see_that_calls_dont_reach_a_live_worker(
    d1_url, bare_project, closed_port, monkeypatch, caplog
):
    monkeypatch.setenv("HELIX_CLOUDFLARE_CALLBACK", f"http://{closed_port}")
    agent = Agent("a", model=ScriptedModel("Hello."))

    async def says(text, *command):
        ran = await bare_project.helix(*command, "--engine", "cloudflare", "--store", d1_url)
        return text in ran.out

    async with local([agent], engine="cloudflare", store=d1_url) as helix:
        assert f"can't reach this worker: http://{closed_port} did not answer." in caplog.text
        await helix.execute(agent, "Hi")

        await eventually(lambda: says("1 of its workflows reach none", "doctor"), 120)
        assert await eventually(lambda: says(f"{closed_port} did not answer", "deploy", "stuck"))


def test_doctor_says_once_that_the_engine_has_no_url(sqlite_url, doctor, in_process):
    in_process("migrate", "--store", sqlite_url)

    status, checks = doctor("--engine", "cloudflare", "--store", sqlite_url)

    assert status == 1
    assert [name for name, said in checks.items() if "HELIX_CLOUDFLARE" in said] == ["cloudflare"]


def test_a_store_without_the_extra_says_what_to_install(doctor, monkeypatch):
    for name in list(sys.modules):
        if name.endswith("cloudflare.websocket") or ".backends.cloudflare" in name:
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "websockets.asyncio.client", None)

    _, checks = doctor("--engine", "process", "--store", f"d1+http://:{TOKEN}@127.0.0.1:1")

    assert "pip install 'helix-temporal[cloudflare]'" in checks["store"]
