"""MCP servers that die, hang, come late or forget their sessions."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest
from mcp import MCPError, types
from starlette.responses import Response

from helix_temporal import Agent, HelixError, OutcomeUnknownError, ToolError
from helix_temporal.mcp import MCPServer
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from helix_workers.embedded.ports import free_ports
from tests.behaviour.mcp_servers.arranging import add, agent
from tests.support.looking import results
from tests.support.mcp_hosts import listed, listing
from tests.support.servers import Process, closed_port
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate, eventually

SHOP = Path(__file__).parents[2] / "support/apps/mcp_shop.py"


async def pid_in(effects, name):
    lines = await eventually(lambda: [line for line in effects.lines if line.startswith(name)])
    return int(lines[0].split()[1])


@on("sqlite")
async def test_a_stdio_server_is_killed_mid_call_and_no_call_is_repeated_unless_idempotent(
    services, effects, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-worker-s-own")
    env = {"TEST_EFFECTS": str(effects.path)}
    server = MCPServer.stdio(
        "shop", sys.executable, [SHOP], env=env, cwd=tmp_path, idempotent={"look_up"}
    )
    model = ScriptedModel([call("charge"), call("look_up")], call("whoami"), "done")

    async with local([Agent("a", model=model, tools=[server])], **services) as helix:
        run = await helix.execute("a", "go", session_id="s")
        [first] = {await pid_in(effects, "charge"), await pid_in(effects, "look_up")}
        os.kill(first, signal.SIGKILL)
        assert (await run.result()).output == "done"
        charged, looked_up, second = await results(helix)

    assert (charged.error_code, looked_up.text) == ("outcome_unknown", "done")
    assert sorted(line.split()[0] for line in effects.lines) == ["charge", "look_up", "look_up"]
    assert second.value["cwd"] == str(tmp_path)
    assert "ANTHROPIC_API_KEY" not in second.value["env"]
    for pid in (first, second.value["pid"]):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@on("sqlite")
@needs_temporal
async def test_an_http_server_is_killed_mid_call_and_stays_down(
    serve, effects, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEST_EFFECTS", str(effects.path))
    [port] = free_ports(1)
    with Process([sys.executable, SHOP, port], port, tmp_path) as process:
        calls = call("charge"), call("look_up")
        a = agent(f"http://127.0.0.1:{port}/mcp", calls, idempotent={"look_up"}, connect_timeout=3)
        helix = await serve(a)
        run = await helix.execute(a, "go", session_id="s")
        await eventually(lambda: len(effects.lines) == 2)
        process.kill()
        result = await run.result()

    charged, looked_up = await results(helix)
    assert charged.error_code == "outcome_unknown" and "may or may not" in charged.text
    assert looked_up.error_code == "outcome_unknown" and "safe to repeat" in looked_up.text
    assert (result.error.code, result.error.retryable) == ("framework_tool_source", True)
    assert len(a.model.requests) == 1


@on("sqlite")
async def test_a_worker_starts_before_its_server_and_runs_wait_for_it(serve, host, caplog):
    [port] = free_ports(1)
    a = agent(f"http://127.0.0.1:{port}/mcp", call("add", a=1))
    helix = await serve(a)
    runs = [await helix.execute(a, "go") for _ in range(3)]
    await eventually(lambda: "'shop' can't be reached" in caplog.text)

    shop = await host(add, port=port)

    assert [(await run.result()).output for run in runs] == ["done"] * 3
    assert shop.count("server/discover") == 1


async def test_a_missing_program_is_reported_without_waiting(tmp_path):
    server = MCPServer.stdio("shop", tmp_path / "absent", connect_timeout=3600)

    async with server.connect() as connection:
        with pytest.raises(HelixError, match=r"No such file.*Check its command") as raised:
            await connection.tools()

    assert (raised.value.code, raised.value.retryable) == ("framework_tool_source", False)


async def test_a_program_that_never_answers_and_ignores_its_input_is_stopped(tmp_path):
    # It waits for the handshake. Stopped while it is being spawned, it would be reaped later.
    script = "read request; echo $$ > pid; exec sleep 600"
    server = MCPServer.stdio("mute", "sh", ["-c", script], cwd=tmp_path)

    async with server.connect():
        pid = await eventually(lambda: "".join(f.read_text() for f in tmp_path.glob("pid")))

    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_a_call_that_never_left_says_that_it_did_not_run(connect_to):
    with closed_port() as address:
        connection = await connect_to(f"http://{address}/mcp", connect_timeout=0.2)

        with pytest.raises(ToolError, match=r"The call did not run\.") as raised:
            await connection.tool("charge")()

    assert not isinstance(raised.value, OutcomeUnknownError)


@pytest.mark.parametrize("noticed_by", ["tools/list", "tools/call"])
async def test_an_expired_session_is_replaced_and_the_call_runs_once(host, connect_to, noticed_by):
    ran = []

    async def charge() -> str:
        ran.append(1)
        return "charged"

    def expire(method, request):
        if method == noticed_by and not shop.expired:
            shop.expired.add(request.headers["mcp-session-id"])

    shop = await host(charge, sessions=True)
    connection = await connect_to(shop.url)
    await connection.tools()
    shop.intercept = expire

    assert await connection.tool("charge")() == "charged"
    assert (ran, shop.count("initialize")) == ([1], 2)


@pytest.mark.parametrize(
    ("status", "options", "raised", "sends"),
    [
        (504, {}, OutcomeUnknownError, 1),
        (504, {"trust_hints": True}, OutcomeUnknownError, 3),
        (504, {"idempotent": True}, OutcomeUnknownError, 3),
        (429, {"idempotent": True}, ToolError, 1),
    ],
)
async def test_a_gateway_s_error_is_retried_only_for_a_tool_known_to_be_idempotent(
    host, connect_to, status, options, raised, sends
):
    shop = await host(listing(listed("look", types.ToolAnnotations(read_only_hint=True))))
    connection = await connect_to(shop.url, **options)
    error_page = {"tools/call": Response(status_code=status)}
    shop.intercept = lambda method, request: error_page.get(method)

    with pytest.raises(ToolError, match=f"HTTP {status}") as error:
        await connection.tool("look")()

    assert (type(error.value), shop.count("tools/call")) == (raised, sends)


async def test_a_protocol_error_is_the_call_s_error(host, connect_to):
    async def refuse() -> str:
        raise MCPError(types.INVALID_PARAMS, "Not on Sundays.")

    shop = await host(refuse)
    connection = await connect_to(shop.url, idempotent=True)

    with pytest.raises(ToolError, match="Not on Sundays") as error:
        await connection.tool("refuse")()

    assert (type(error.value), shop.count("tools/call")) == (ToolError, 1)


async def test_a_reconnection_leaves_the_calls_in_flight_alone(host, connect_to):
    gate = Gate()

    async def slow() -> str:
        await gate.pass_through()
        return "finished"

    shop = await host(slow)
    connection = await connect_to(shop.url)
    in_flight = asyncio.create_task(connection.tool("slow")())
    await gate.reached()
    errors = [Response(status_code=503)]
    shop.intercept = lambda method, request: errors.pop() if errors else None

    await connection.tools()
    gate.open()

    assert (await in_flight, shop.count("server/discover")) == ("finished", 2)


async def test_a_silent_server_is_busy_while_it_has_a_call_and_otherwise_down(host, connect_to):
    gate = Gate()

    async def slow() -> str:
        await gate.pass_through()
        return "finished"

    async def say_nothing(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    shop = await host(slow)
    connection = await connect_to(shop.url, connect_timeout=1.5)
    in_flight = asyncio.create_task(connection.tool("slow")())
    await gate.reached()
    shop.intercept = lambda method, request: say_nothing

    assert [tool.name for tool in await connection.tools()] == ["slow"]
    gate.open()
    assert await in_flight == "finished"
    with pytest.raises(HelixError, match="No answer came"):
        await connection.tools()
