"""What the chat protocols and the HTTP API show of a provider's own tools."""

from base64 import b64encode

import pytest
from pydantic_ai import WebSearchTool

from helix_temporal import Agent, HelixError
from tests.support.howtos import run_howto
from tests.support.wire import ANTHROPIC, BEDROCK, GEMINI, Call, Raw, Reply, Wire
from tests.support.wire.server_tools import CITING, FOUND, PAGE, SEARCH, URL
from tests.workers.server.protocols.test_protocols import AgUi, AiSdk, stream


def look() -> str:
    return "seen"


@pytest.fixture
def wire(monkeypatch):
    with Wire() as wire:
        for name, value in wire.env.items():
            monkeypatch.setenv(name, value)
        yield wire


@pytest.fixture(params=["at once", "after our tool"])
async def http(request, serve, site, wire):
    late = [Reply(SEARCH, Call("look", id="c1")), Reply(FOUND, CITING)]
    wire.script(*([Reply(SEARCH, FOUND, CITING)] if request.param == "at once" else late), "Bye.")
    return await site(await serve(Agent("a", model=ANTHROPIC, tools=[WebSearchTool(), look])))


def first(chunks, **fields):
    return next(each for each in chunks if fields.items() <= each.items())


async def test_the_ai_sdk_gets_provider_executed_calls_and_sources(http):
    speak, call = AiSdk(), {"toolCallId": "srvtoolu_1"}
    chunks = await stream(http, speak, speak.body(speak.text("user", "1", "When?")))

    called = first(chunks, type="tool-input-available", **call)
    assert (called["input"], called["providerExecuted"]) == ({"query": "tides"}, True)
    assert first(chunks, type="tool-output-available", **call)["output"] == [PAGE]
    source = first(chunks, type="source-url", url=URL, title="Tides")
    messages = (await http.get(f"{speak.path}/s/messages")).json()["messages"]
    assert first(messages[1]["parts"], type="tool-web_search")["output"] == [PAGE]
    assert source in messages[1]["parts"]
    again = speak.body(*messages, speak.text("user", "2", "Thanks"))
    assert speak.prose(await stream(http, speak, again)) == "Bye."


async def test_ag_ui_gets_calls_with_their_results_and_the_sources(http):
    speak, call = AgUi(), {"toolCallId": "srvtoolu_1"}
    chunks = await stream(http, speak, speak.body(speak.text("user", "1", "When?")))

    assert speak.prose(chunks) == "At noon."
    assert first(chunks, type="TOOL_CALL_START", **call)["toolCallName"] == "web_search"
    assert URL in first(chunks, type="TOOL_CALL_RESULT", **call)["content"]
    [cited] = first(chunks, name="helix.native")["value"]["citations"]
    messages = (await http.get(f"{speak.path}/s/messages")).json()["messages"]
    assert first(messages, content="At noon.")["metadata"] == {"helix": {"citations": [cited]}}
    assert "sealed" not in first(messages, role="tool", **call)["content"]
    again = speak.body(*messages, speak.text("user", "2", "Thanks"))
    assert speak.prose(await stream(http, speak, again)) == "Bye."


async def test_a_generated_image_is_a_link_unless_it_is_small(serve, site, wire):
    large, speak = b"\x89PNG" * 5000, AiSdk()
    images = ({"mimeType": "image/png", "data": b64encode(d).decode()} for d in (large, b"\x89PNG"))
    wire.script(Reply(*(Raw({"inlineData": image}) for image in images)))
    http = await site(await serve(Agent("a", model=GEMINI)))

    chunks = await stream(http, speak, speak.body(speak.text("user", "1", "Draw")))

    link, inline = (chunk["url"] for chunk in chunks if chunk["type"] == "file")
    assert ((await http.get(link)).content, inline) == (large, "data:image/png;base64,iVBORw==")
    shown, past_the_end = [await http.get(f"/api/sessions/s/messages/{n}/native") for n in (1, 2)]
    assert [file["size"] for file in shown.json()["files"]] == [len(large), 4]
    assert past_the_end.json()["files"] == []


async def test_the_how_to_runs(wire, tmp_path, temporal_address):
    wire.script(Reply(SEARCH, FOUND, CITING))
    env = wire.env | {"HELIX_TEMPORAL": temporal_address}

    printed = await run_howto("how-to/native-tools.md", tmp_path, env)

    assert printed == f"web_search {{'query': 'tides'}}\nAt noon. {URL}\n"
    assert wire.requests[0].body["tools"][0]["max_uses"] == 3


async def test_a_worker_does_not_start_with_a_fallback_that_lacks_the_tool(serve, wire):
    with pytest.raises(HelixError, match="has no WebSearchTool"):
        await serve(Agent("a", model=ANTHROPIC, fallbacks=[BEDROCK], tools=[WebSearchTool()]))
