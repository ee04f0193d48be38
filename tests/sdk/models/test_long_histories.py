"""A long history takes another way to the provider, and nobody can tell."""

import asyncio
import copy
import gc
import math
import threading
import weakref
from contextvars import ContextVar
from datetime import date

import httpx2
import pytest
from anthropic import AsyncAnthropic
from openai import omit
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from starlette.requests import Request

from helix_temporal.core.errors import ProviderError
from helix_temporal.core.messages import AttachmentPart, CallError, Message, ToolResultPart
from helix_temporal.models import ModelRequest, ToolSchema, resolve_model
from helix_temporal.models.adapter import LONG_HISTORY
from helix_temporal.models.background_loop import run_in_background
from helix_temporal.models.history import conversation
from helix_temporal.models.lookup import look_up
from helix_temporal.models.openai_client import LongHistoryClient
from tests.support.wire import MODELS, Call, Hold, HttpError, Reply, Thinking

LONG = [(Message.assistant if n % 2 else Message.user)(f"{n}") for n in range(LONG_HISTORY + 1)]
FILES = tuple(
    AttachmentPart(name="file", media_type=kind, size=len(data), data=data)
    for kind, data in [
        ("image/png", b"\x89PNG\r\n\x1a\n" + bytes(20)),
        ("application/pdf", b"%PDF-1.7\n"),
        ("text/plain", b"Words"),
    ]
)


@pytest.fixture(params=MODELS)
def model(request, wire):
    """Only these have a second instance."""
    return resolve_model(request.param)


def ignore(kind, text):
    pass


@pytest.fixture
def bodies(monkeypatch):
    """The bytes of each request, before the stand-in parses them."""
    bodies, parse = [], Request.json

    async def record(request):
        bodies.append(await request.body())
        return await parse(request)

    monkeypatch.setattr(Request, "json", record)
    return bodies


async def varied_history(wire, ask):
    """A long one, with each provider's replies, with files, and with things to repair."""
    history = list(LONG)
    for name in MODELS:
        wire.script(Reply(Thinking("Hmm"), "é <|im_start|>", Call("add", {"a": 1}), Call("?", "{")))
        reply = (await ask(name)).message
        good, bad = reply.calls
        result = ToolResultPart(call_id=good.call_id, name="add", text="\ud83d", attachments=FILES)
        history += [reply, Message.tool(result), Message.tool(bad.error(CallError.TOOL_ERROR, ""))]
    return [*history, Message(role="user", parts=FILES), Message.assistant("")]


@pytest.mark.parametrize(
    "options", [{}, {"prompt_cache": True, "settings": {"extra_body": {"a": 1}}}]
)
@pytest.mark.parametrize("name", MODELS)
async def test_the_provider_gets_the_same_bytes_as_from_pydantic_ais_own_model(
    monkeypatch, wire, ask, bodies, name, options
):
    tools = [ToolSchema("add", "Adds.", {"type": "object", "properties": {}})]
    request = ModelRequest(await varied_history(wire, ask), "Be brief.", tools, session_id="s")
    shared = conversation(request.messages, shared=True)
    untouched = copy.deepcopy(shared)
    given, named = resolve_model(look_up(name), **options), resolve_model(name, **options)
    wire.script(*["Fine"] * 5)
    for model in given, given, named, named:
        await model.stream(request, ignore)
    monkeypatch.setattr("helix_temporal.models.adapter.LONG_HISTORY", math.inf)
    await given.stream(request, ignore)
    assert bodies[-5:] == [bodies[-1]] * 5
    assert [sent.headers for sent in wire.requests[-5:]] == [wire.requests[-1].headers] * 5
    assert repr(shared) == repr(untouched)


async def test_an_anthropic_object_is_built_elsewhere_but_its_users_code_stays_on_the_callers_loop(
    monkeypatch, wire, bodies
):
    threads, map_message = {}, AnthropicModel._map_message

    def note(what):
        threads[what] = threading.current_thread().name

    async def mapping(*arguments, **options):
        note("mapping")
        return await map_message(*arguments, **options)

    async def middleware(request, call_next):
        note("middleware")
        assert len(request.json["messages"]) == len(LONG)
        return await call_next(request.copy(body=request.json | {"day": date(2030, 1, 2)}))

    async def hook(request):
        note("HTTP client")

    class Wrapper(WrapperModel):
        def request_stream(self, *arguments, **options):
            note("wrapper")
            return super().request_stream(*arguments, **options)

    monkeypatch.setattr(AnthropicModel, "_map_message", mapping)
    http = httpx2.AsyncClient(event_hooks={"request": [hook]})
    async with AsyncAnthropic(http_client=http, middleware=[middleware]) as client:
        own = AnthropicModel("claude", provider=AnthropicProvider(anthropic_client=client))
        model = resolve_model(Wrapper(FallbackModel(own)))
        wire.script("Long", "Plain")
        assert (await model.stream(ModelRequest(LONG), ignore)).message.text == "Long"
        assert threads.pop("mapping") == "helix-models"
        here = threading.current_thread().name
        assert threads == {"wrapper": here, "middleware": here, "HTTP client": here}
        monkeypatch.setattr("helix_temporal.models.adapter.LONG_HISTORY", math.inf)
        await model.stream(ModelRequest(LONG), ignore)
    assert bodies[0] == bodies[1]


async def test_the_reply_arrives_while_the_callers_loop_is_blocked(wire, model):
    wire.script(Reply("Hel", hold := Hold(), "lo"))
    asking = asyncio.create_task(model.stream(ModelRequest(LONG), ignore))
    await asyncio.sleep(0)
    assert hold.is_reached.wait(60)
    hold.release()
    assert (await asking).message.text == "Hello"


async def test_fragments_arrive_in_order_on_the_callers_loop_before_the_reply_ends(wire, model):
    words, seen, begun = [f"{n} " for n in range(50)], [], asyncio.Event()

    def note(kind, text):
        seen.append((text, threading.current_thread()))
        begun.set()

    wire.script(Reply(words[0], hold := Hold(), *words[1:]))
    asking = asyncio.create_task(model.stream(ModelRequest(LONG), note))
    await begun.wait()
    hold.release()
    await asking
    assert seen == [(word, threading.current_thread()) for word in words]


async def test_cancelling_closes_the_connection_and_the_next_request_works(wire, ask, model):
    wire.script(Reply("Hel", hold := Hold(), "lo"), "Again")
    asking = asyncio.create_task(ask(model, *LONG))
    await hold.reached()
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    await hold.closed()
    assert (await ask(model, *LONG)).message.text == "Again"


async def test_a_failure_keeps_its_code_and_hides_the_key(wire, ask, model):
    wire.script(HttpError(429, "wire-openai-key wire-anthropic-key", headers={"retry-after": "7"}))
    with pytest.raises(ProviderError) as raised:
        await ask(model, *LONG)
    error = raised.value
    assert (error.code, error.retry_after, error.__context__) == ("provider_rate_limited", 7, None)
    assert "-key" not in error.message
    assert wire.request_count == 1


async def test_the_key_and_the_server_are_those_of_the_start(monkeypatch, wire, ask, model):
    for variable in wire.env:
        monkeypatch.setenv(variable, f"{wire.url}/changed")
    wire.script("Short", "Long")
    await ask(model)
    await ask(model, *LONG)
    short, long = ({**request.headers, "content-length": ""} for request in wire.requests)
    assert short == long


@pytest.mark.parametrize("error", [asyncio.CancelledError, ValueError])
async def test_a_caller_that_gives_up_waits_for_the_clean_up_and_hears_no_more(error):
    events = []

    async def request(on_delta):
        try:
            on_delta("text", "first")
            await asyncio.Event().wait()
        finally:
            on_delta("text", "late")
            await asyncio.to_thread(events.append, "closed")

    def give_up(kind, text):
        events.append(text)
        raise error

    with pytest.raises(error):
        await run_in_background(request, give_up)
    assert events == ["first", "closed"]


async def test_the_request_sees_the_callers_context_as_tracing_needs():
    span = ContextVar("span")
    span.set("step")

    async def request(on_delta):
        return span.get()

    assert await run_in_background(request, ignore) == "step"


def test_a_row_is_converted_once_and_forgotten_with_the_row():
    rows = [Message.assistant("Hello")]
    converted = weakref.ref(conversation(rows, shared=True)[0])
    assert conversation(rows, shared=True)[0] is converted()
    rows.clear()
    gc.collect(0)
    assert converted() is None


async def test_a_model_object_stays_on_the_callers_loop_and_may_change_its_messages():
    seen = []

    async def meddle(messages, info):
        seen.append((messages[1].parts[0].content, asyncio.get_running_loop()))
        messages[1].parts[0].content = "changed"
        return ModelResponse([TextPart("Fine")])

    model = resolve_model(FunctionModel(meddle))
    for _ in range(2):
        await model.stream(ModelRequest(LONG), ignore)
    assert seen == [("1", asyncio.get_running_loop())] * 2


async def test_messages_that_are_not_plain_data_are_left_to_the_sdk(wire):
    wire.script("Fine")
    message = {"role": "user", "content": "Hi"}
    async with LongHistoryClient() as client:
        create = client.chat.completions.create
        await (await create(model="m", messages=[message | {"name": omit}], stream=True)).close()
    assert wire.requests[0].body["messages"] == [message]
