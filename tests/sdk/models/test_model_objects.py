"""Pydantic AI model objects that the user built."""

import httpx2
import pytest
from openai import AsyncOpenAI
from pydantic_ai import messages as ai
from pydantic_ai.models import infer_model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as CannedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai import OpenAIProvider

from helix_temporal.core.errors import ProviderError
from helix_temporal.core.messages import Message, ToolCallPart, ToolResultPart
from helix_temporal.models import ToolSchema, resolve_model
from helix_temporal.models.finish_reason import ended_early
from tests.support.wire import ANTHROPIC, CHAT, MODELS, Hold, HttpError, Reply


async def test_a_models_own_settings_are_sent(wire, ask):
    wire.script("Hello")
    await ask(AnthropicModel("claude-sonnet-4-6", settings={"max_tokens": 99}))
    assert wire.requests[0].body["max_tokens"] == 99


async def test_call_ids_take_the_length_that_a_models_profile_demands(wire, ask):
    wire.script("Hello")
    call = Message(role="assistant", parts=[ToolCallPart(call_id="c1", name="add", text="{}")])
    history = Message.user("Hi"), call, Message.tool(ToolResultPart.of("c1", "add", 3))
    await ask(OpenAIChatModel("m", profile={"tool_call_id_length": 9}), *history)
    assert len(wire.requests[0].conversation[-1].call_id) == 9


async def test_a_users_client_is_neither_retried_nor_changed_nor_quoted(wire, ask):
    client = AsyncOpenAI(api_key="their-own-key", max_retries=5)
    settings = {"max_retries": 3, "extra_headers": {"x-gateway-token": "their-token"}}
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client), settings=settings)
    wire.script(HttpError(500, "Got their-own-key and their-token"), "A retry would get this.")
    with pytest.raises(ProviderError, match=r"Got \*\*\* and \*\*\*"):
        await ask(WrapperModel(model))
    assert (len(wire.requests), client.max_retries, model.settings["max_retries"]) == (1, 5, 3)


@pytest.mark.parametrize("setting", ["timeout", "request_timeout"])
async def test_a_timeout_is_retryable(wire, ask, setting):
    wire.script(Reply("Hel", Hold()))
    with pytest.raises(ProviderError) as raised:
        await ask(OpenAIChatModel("m", settings={setting: 0.1}))
    assert (raised.value.code, raised.value.retryable) == ("provider_network", True)


async def test_a_fallback_asks_each_model_once(wire, ask):
    wire.script(HttpError(503), "Hello")
    reply = await ask(FallbackModel(CHAT, ANTHROPIC), instructions="Be brief.")
    assert [request.format for request in wire.requests] == ["chat", "anthropic"]
    assert {request.instructions for request in wire.requests} == {"Be brief."}
    assert (reply.message.text, reply.message.provider["name"]) == ("Hello", "anthropic")


async def test_a_fallback_is_retryable_if_any_of_its_models_is(wire, ask):
    wire.script(HttpError(401), HttpError(429, headers={"retry-after": "3"}))
    with pytest.raises(ProviderError) as raised:
        await ask(FallbackModel(CHAT, ANTHROPIC))
    assert (raised.value.code, raised.value.retry_after) == ("provider_rate_limited", 3)


async def test_a_cut_stream_is_noticed_behind_a_wrapper_and_a_fallback(wire, ask):
    wire.script(Reply("Hel", "lo", cut_after=2))
    with pytest.raises(ProviderError) as raised:
        await ask(WrapperModel(FallbackModel(CHAT, ANTHROPIC)))
    assert raised.value.code == "provider_stream_incomplete"


@pytest.mark.parametrize("name", MODELS)
async def test_a_stream_cut_in_the_middle_of_an_event_is_retryable(wire, ask, name):
    body, length = b"", None

    async def cut(request):
        nonlocal body
        if not body:
            async with httpx2.AsyncHTTPTransport() as transport:
                body = await (await transport.handle_async_request(request)).aread()
        return httpx2.Response(200, content=body[:length])

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(cut))
    model = resolve_model(
        infer_model(name, lambda prefix: infer_provider_class(prefix)(http_client=client))
    )
    wire.script(Reply("Hel", "lo"))
    await ask(model)
    for length in range(1, body.rindex(b'"lo"'), 41):
        with pytest.raises(ProviderError) as raised:
            await ask(model)
        assert raised.value.retryable, body[:length]


async def test_a_function_that_streams(ask, deltas):
    async def answer(messages, info):
        yield f"{info.instructions} "
        yield messages[-1].parts[-1].content

    reply = await ask(FunctionModel(stream_function=answer), instructions="Echo")
    assert (reply.stop, deltas) == ("complete", [("text", "Echo "), ("text", "Hi")])


async def test_a_function_that_does_not_stream(ask, deltas):
    parts = [ai.TextPart("Adding."), ai.ToolCallPart("add", {"a": 1})]
    reply = await ask(FunctionModel(lambda *_: ai.ModelResponse(parts)))
    assert (reply.stop, deltas) == ("complete", [("text", "Adding.")])
    assert reply.message.calls[0].arguments == {"a": 1}


async def test_a_function_that_raises_fails_with_a_code(ask):
    with pytest.raises(ProviderError, match="ZeroDivisionError") as raised:
        await ask(FunctionModel(lambda *_: 1 / 0))
    assert (raised.value.code, raised.value.retryable) == ("framework_internal", False)


async def test_the_test_model_calls_tools_and_answers(ask):
    tools = [ToolSchema("add", "Adds.", {"type": "object", "properties": {}})]
    assert (await ask(CannedModel(), tools=tools)).message.calls[0].name == "add"
    assert (await ask("test")).stop == "complete"


@pytest.mark.parametrize("reason", ["stop", None])
def test_a_stream_of_another_format_is_whole_if_pydantic_ai_gives_a_reason(reason):
    response = ai.ModelResponse([], provider_url="https://example.test", finish_reason=reason)

    assert ended_early(object(), response) == (reason is None)
