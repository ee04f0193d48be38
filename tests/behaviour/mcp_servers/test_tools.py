"""MCP servers as sources of tools, against servers built with the official SDK."""

import asyncio
import logging
import os
import sys
from base64 import b64encode

import pytest
from mcp import types
from mcp.server.mcpserver.exceptions import ToolError as SDKToolError
from starlette.responses import Response

from helix_temporal import Agent, Attachment, HelixError, Tool, ToolError
from helix_temporal.json_schema import find_violation
from helix_temporal.mcp import MCPServer
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from tests.behaviour.mcp_servers.arranging import add, agent, both_protocols
from tests.support.commands import finished
from tests.support.engines import as_variables
from tests.support.howtos import python_blocks, run_howto
from tests.support.looking import pause, results, turn
from tests.support.mcp_hosts import listed, listing
from tests.support.stores import on
from tests.support.waiting import Gate, eventually
from tests.support.wire import ANTHROPIC, Call, Reply

NUMBER = {"type": "integer"}


def offered(agent):
    return [[tool.name for tool in request.tools] for request in agent.model.requests]


@on("sqlite")
@both_protocols
async def test_a_model_is_offered_a_server_s_tools_and_gets_their_results(serve, host, sessions):
    async def fail() -> str:
        raise SDKToolError("Out of stock.")

    shop = await host(add, fail, sessions=sessions)
    calls = call("shop_add", a=2, b=3), call("shop_fail"), call("shop_add", a="two"), call("add")
    a = agent(shop.url, calls, prefix="shop_")
    helix = await serve(a)

    assert (await turn(helix, a)).output == "done"

    schema = a.model.requests[0].tools[0]
    assert (schema.name, schema.description) == ("shop_add", "Add two numbers.")
    assert schema.parameters["required"] == ["a"]
    added, failed, invalid, unknown = await results(helix)
    assert added.value == 5
    assert failed.error_code == "tool_error" and "Out of stock." in failed.text
    assert (invalid.error_code, unknown.error_code) == ("invalid_arguments", "unknown_tool")
    assert shop.count("tools/call") == 2


@pytest.mark.durable
@on("sqlite")
@both_protocols
async def test_a_stop_cancels_its_call_on_the_server_and_no_other(serve, host, sessions):
    gate = Gate()

    async def slow() -> str:
        await gate.pass_through()
        return "finished"

    a = agent((await host(slow, sessions=sessions)).url, call("slow"))
    helix = await serve(a)
    await helix.execute(a, "go", session_id="stopped")
    other = await helix.execute(a, "go", session_id="s")
    await gate.reached(2)

    await helix.session("stopped").interrupt()
    await eventually(lambda: gate.cancellations == 1)
    gate.open()

    await other.result()
    assert [result.text for result in await results(helix)] == ["finished"]


@on("sqlite")
@pytest.mark.parametrize(("approval", "code"), [(False, "timeout"), (True, "outcome_unknown")])
async def test_a_timeout_limits_the_call_and_not_the_wait_for_approval(serve, host, approval, code):
    async def slow() -> str:
        await asyncio.Event().wait()

    a = agent((await host(slow)).url, call("slow"), timeout=0.3, approval=approval)
    helix = await serve(a)

    for pending in (await turn(helix, a)).pending:
        assert pending.deadline is None
        await (await helix.session("s").approve(pending.call_id)).run.result()

    [result] = await results(helix)
    assert result.error_code == code and "timed out after 0.3 s" in result.text


@on("sqlite")
@pytest.mark.parametrize(
    ("approval", "waiting"),
    [
        (True, [("pay", 5), ("pay", 500), ("pay", None), ("look", None)]),
        ({"look"}, [("look", None)]),
        ({"pay": lambda sum: sum > 100, "look": False}, [("pay", 500)]),
        (lambda name, arguments: name == "pay" and not arguments, [("pay", None)]),
    ],
)
async def test_approval_is_decided_for_each_tool(serve, host, approval, waiting):
    pay = listed("pay", properties={"sum": NUMBER | {"default": 1}})
    shop = await host(listing(pay, listed("look")))
    calls = call("x_pay", sum=5), call("x_pay", sum=500), call("x_pay"), call("x_look")
    a = agent(shop.url, calls, approval=approval, prefix="x_")

    result = await turn(await serve(a), a)

    assert [(each.name[2:], each.arguments.get("sum")) for each in result.pending] == waiting
    assert shop.count("tools/call") == 4 - len(waiting)


@on("sqlite")
@pytest.mark.parametrize(
    ("approval", "advice"),
    [({"ad"}, "Is it 'add'?"), ({"add": lambda amount: amount == 1}, "takes 'amount'")],
)
async def test_a_misspelt_approval_fails_the_run_before_the_model_is_asked(
    serve, host, approval, advice
):
    a = agent((await host(add)).url, call("add", a=1), approval=approval)

    result = await turn(await serve(a), a)

    assert result.error.code == "framework_tool_source" and advice in result.error.message
    assert a.model.requests == []


@on("sqlite")
async def test_an_approver_edits_a_call_within_the_servers_schema(serve, host):
    helix = await serve(agent((await host(add)).url, call("add", a=1), approval=True))
    session, [call_id] = await pause(helix)

    with pytest.raises(HelixError, match="'a' is a required"):
        await session.approve(call_id, arguments={"b": 2})
    await (await session.approve(call_id, arguments={"a": 40, "b": 2})).run.result()

    assert "42" in (await results(helix))[0].text


@on("sqlite")
async def test_calls_are_approved_on_another_worker_after_the_list_has_changed(
    services, serve, host
):
    server = listing(listed("kept.as.is"), listed("removed"), listed("changed"))
    shop = await host(server)

    def call_all(request):
        return [call(tool.name) for tool in request.tools]

    async with local([agent(shop.url, call_all, approval=True)], **services) as helix:
        _, ids = await pause(helix)
    server.tools[1:] = [listed("changed", required=["reason"])]
    helix = await serve(agent(shop.url, call_all, approval=True))

    answers = [await helix.session("s").approve(call_id) for call_id in ids]

    assert (await answers[-1].run.result()).output == "done"
    kept, removed, changed = [result.text for result in await results(helix)]
    assert kept == "kept.as.is ran"
    assert "no longer offers" in removed and "did not run" in removed
    assert "'reason' is a required" in changed and "did not run" in changed
    assert shop.count("tools/call") == 1


@on("sqlite")
async def test_the_list_is_fixed_within_a_step_and_fresh_for_the_next(serve, host):
    server = listing(listed("old"))

    def add_a_tool_while_replying(request):
        server.tools.append(listed("new"))
        return [call("old"), call("new")]

    a = agent((await host(server)).url, add_a_tool_while_replying, call("new"))
    helix = await serve(a)

    await turn(helix, a)

    assert offered(a)[:2] == [["old"], ["old", "new"]]
    outcomes = [result.error_code or result.text for result in await results(helix)]
    assert outcomes == ["old ran", "unknown_tool", "new ran"]


@on("sqlite")
async def test_two_servers_with_the_same_tool_need_a_prefix(serve, host):
    url = (await host(add)).url
    one, two = MCPServer.http("one", url), MCPServer.http("two", url)
    three = MCPServer.http("three", url, prefix="other_")
    clashing = Agent("clashing", model=ScriptedModel("done"), tools=[one, two])
    apart = Agent("apart", model=ScriptedModel("done"), tools=[one, three])
    helix = await serve(clashing, apart)

    assert "two tools named 'add'" in (await turn(helix, clashing)).error.message
    await turn(helix, apart, session_id="other")
    assert offered(apart) == [["add", "other_add"]]


async def test_every_page_is_read_and_awkward_names_become_distinct_plain_ones(host, connect_to):
    names = ["a_b", "a.b", "a/b", "x" * 100, "x" * 101, "__finish__", "subagent_.", "1st", "é"]
    connection = await connect_to((await host(listing(*map(listed, names), page=2))).url)

    tools = await connection.tools()

    assert "a_b" in Agent("a", model="m", tools=list(tools)).toolbox
    assert [await tool() for tool in tools] == [f"{name} ran" for name in names]


async def test_only_allowed_tools_are_offered_or_called(host, connect_to, caplog):
    shop = await host(listing(listed("read"), listed("erase")))
    connection = await connect_to(shop.url, tools=["read", "gone"], approval={"gone"})

    assert [tool.name for tool in await connection.tools()] == ["read"]
    with pytest.raises(ToolError, match="did not run"):
        await connection.tool("erase")()
    assert "doesn't list 'gone'" in caplog.text


async def test_a_tool_with_an_unusable_schema_is_left_out_and_no_ref_is_fetched(
    host, connect_to, caplog
):
    elsewhere = await host(add)
    remote = {"properties": {"x": {"$ref": elsewhere.url}}}
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"n": NUMBER}}
    pair = {"items": [{"$ref": "#/definitions/n"}], "pattern": r"\p{L}"}
    server = listing(
        listed("remote", **remote),
        listed("dangling", properties={"x": {"$ref": "#/$defs/absent"}}),
        listed("invalid", properties={"x": {"type": "whole number"}}),
        listed("older", **draft_7, properties={"x": pair}),
    )
    connection = await connect_to((await host(server)).url)

    [older] = await connection.tools()

    assert older.signature.bind({"x": [1]}) == {"x": [1]}
    with pytest.raises(ValueError, match="not of type 'integer'"):
        older.signature.bind({"x": ["one"]})
    assert caplog.text.count("is left out") == 3
    assert "$ref" in find_violation(remote, {"x": 1})
    with pytest.raises(HelixError, match="not within it"):
        Tool(print, parameters=remote)
    assert elsewhere.requests == []


async def test_every_kind_of_result_is_kept(host, connect_to):
    def text(words):
        return types.TextContent(text=words)

    large = os.urandom(1024 * 1024)
    data = b64encode(large).decode()
    note = types.TextResourceContents(uri="file:///a.txt", text="Hello")
    paper = types.BlobResourceContents(uri="file:///b.pdf", blob=data, mime_type="application/pdf")
    cases = [
        ([], None, ""),
        ([text("one"), text("two")], None, "one\ntwo"),
        ([], {"n": 1}, {"n": 1}),
        ([text('{"n": 1}')], {"n": 1}, {"n": 1}),
        ([text("a"), text("b")], {"result": ["a", "b"]}, ["a", "b"]),
        ([text("Found one.")], {"n": 1}, 'Found one.\n{"n":1}'),
        ([types.ResourceLink(uri="file:///a", name="A")], None, "[Link to file:///a: A]"),
        ([types.EmbeddedResource(resource=note)], None, "[Resource file:///a.txt]\nHello"),
        (
            [
                text("Look"),
                types.ImageContent(data=data, mime_type="image/png"),
                types.AudioContent(data=data, mime_type="audio/wav"),
                types.EmbeddedResource(resource=paper),
            ],
            None,
            [
                "Look",
                Attachment(large, "image/png"),
                Attachment(large, "audio/wav"),
                Attachment(large, "application/pdf", "b.pdf"),
            ],
        ),
    ]

    async def give(n: int) -> types.CallToolResult:
        return types.CallToolResult(content=cases[n][0], structured_content=cases[n][1])

    connection = await connect_to((await host(give, sessions=True)).url)

    for n, (_, _, value) in enumerate(cases):
        assert await connection.tool("give")(n=n) == value


@on("sqlite")
async def test_an_image_reaches_the_provider_beside_files_that_it_can_t_take(serve, host, wire):
    picture = b64encode(b"\x89PNG\r\n\x1a\n a picture").decode()

    async def record() -> types.CallToolResult:
        return types.CallToolResult(
            content=[
                types.ImageContent(data=picture, mime_type="image/png"),
                types.AudioContent(data=b64encode(b"RIFF").decode(), mime_type="audio/wav"),
                types.ImageContent(data="", mime_type="image/png"),
            ]
        )

    wire.script(Reply(Call("record")), "Seen.")
    a = Agent("a", model=ANTHROPIC, tools=[MCPServer.http("shop", (await host(record)).url)])
    helix = await serve(a)

    assert (await turn(helix, a)).output == "Seen."

    [result] = await results(helix)
    assert [file.media_type for file in result.attachments] == ["image/png", "audio/wav"]
    assert "can't be read" in result.text
    assert picture in str(wire.requests[-1].body)


async def test_secrets_reach_the_server_and_no_error_or_log(host, connect_to, caplog):
    caplog.set_level(logging.DEBUG)
    shop = await host(add)
    refusal = '{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"Bad key hush-header"}}'
    shop.intercept = lambda method, request: Response(refusal, 401, media_type="application/json")
    url = shop.url.replace("://", "://ada:hush-password@") + "?key=hush-query"
    headers = {"X-Key": "hush-header"}
    connection = await connect_to(url, headers=headers, connect_timeout=3600)

    with pytest.raises(HelixError, match="HTTP 401: Bad key") as raised:
        await connection.tools()

    _, request = shop.requests[-1]
    assert (request.headers["x-key"], request.query_params["key"]) == ("hush-header", "hush-query")
    assert request.headers["authorization"] == f"Basic {b64encode(b'ada:hush-password').decode()}"
    shown = f"{raised.value} {caplog.text} {MCPServer.http('shop', url, headers=headers)}"
    assert "hush" not in shown


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"url": "ada:hush@host/mcp"}, "needs a URL"),
        ({"headers": {"Authorization": "hush\n"}}, "one line of ASCII"),
        ({"headers": {"Authorization": None}}, "one line of ASCII"),
        ({"approval": "refund"}, "a set of names"),
        ({"approval": lambda arguments: True}, "(name, arguments)"),
        ({"approval": {"refnud"}, "tools": ["refund"]}, "'refnud', which is not in its tools"),
        ({"approvals": True}, "no option 'approvals'"),
        ({"idempotent": "look"}, "a set of names"),
        ({"prefix": "shop."}, "needs a prefix"),
        ({"timeout": 0}, "above zero"),
    ],
)
def test_a_bad_definition_is_refused_with_advice(options, advice):
    with pytest.raises(HelixError) as raised:
        MCPServer.http("shop", **{"url": "http://127.0.0.1/mcp"} | options)

    assert raised.value.code == "validation_error"
    assert advice in raised.value.message and "hush" not in raised.value.message


@on("sqlite")
async def test_the_how_to_runs(services, wire, tmp_path):
    server, *_ = python_blocks("how-to/mcp.md")
    (tmp_path / "orders.py").write_text(server)
    wire.script(
        Reply(Call("status", {"order": "A1"})),
        Reply(Call("refund", {"order": "A1", "amount": 250})),
        "Refunded.",
    )
    env = as_variables(services) | wire.env

    printed = await run_howto("how-to/mcp.md", tmp_path, env, blocks=slice(1, None))

    assert printed == "refund {'order': 'A1', 'amount': 250}\nRefunded.\n"


async def test_defining_a_server_loads_no_sdk(tmp_path):
    program = (
        "import sys; from helix_temporal.mcp import MCPServer; MCPServer.stdio('a', 'absent');"
        "print({'mcp', 'mcp_types', 'httpx2'} & set(sys.modules))"
    )

    assert (await finished(sys.executable, "-c", program, cwd=tmp_path, env={})).out == "set()\n"
