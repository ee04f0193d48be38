"""The stand-in server is faithful: its events fit the SDKs' types, and it refuses as they do."""

import httpx2
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from helix_temporal.core.errors import ProviderError
from helix_temporal.core.messages import Message
from tests.support.wire import CHAT, Call, Reply, Thinking, chat, messages, responses

USER = {"role": "user", "content": "Hi"}


def calling(*ids):
    function = {"name": "add", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": i, "function": function} for i in ids]}


def answering(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "3"}


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        (chat, ChatCompletionChunk),
        (responses, ResponseStreamEvent),
        (messages, RawMessageStreamEvent),
    ],
)
def test_events_fit_the_sdks_types(form, kind):
    adapter = TypeAdapter(kind)
    for stop in ("complete", "length", "refusal", "content_filter"):
        reply = Reply(Thinking("Hmm"), Thinking(), "Hel", "lo", Call("add"), stop=stop)
        for event in form.events(reply, "m"):
            if event != "[DONE]":
                adapter.validate_python(event)


@pytest.mark.parametrize(
    ("conversation", "complaint"),
    [
        ([], "At least one"),
        ([{"role": "user", "content": " "}], "must not be empty"),
        ([USER, answering("c1")], "has no call"),
        ([USER, calling("c1")], "have no result"),
        ([USER, calling("c1"), USER, answering("c1")], "have no result"),
        ([USER, calling("c1"), answering("c1"), answering("c1")], "has no call"),
        ([USER, calling("c1", "c1"), answering("c1")], "is repeated"),
        ([USER, calling("a.b"), answering("a.b")], "is malformed"),
        ([USER, calling("x" * 41), answering("x" * 41)], "is malformed"),
    ],
)
async def test_an_invalid_conversation_is_refused(wire, conversation, complaint):
    wire.script("Never sent")
    async with httpx2.AsyncClient(base_url=wire.url) as client:
        response = await client.post(chat.PATH, json={"model": "m", "messages": conversation})
    assert response.status_code == 400
    assert complaint in wire.requests[0].rejection


async def test_a_request_past_the_window_overflows_and_uses_up_no_answer(wire, model, ask):
    wire.window = 10
    wire.script("It fits")

    with pytest.raises(ProviderError, match=r"context=Compaction\(") as raised:
        await ask(model, Message.user("x" * 21), instructions="y" * 20)
    reply = await ask(model, Message.user("x" * 20), instructions="y" * 20)

    assert raised.value.code == "provider_context_overflow"
    assert (reply.message.text, wire.overflow_count) == ("It fits", 1)


async def test_only_the_latest_requests_need_be_kept(wire, ask):
    wire.keep = 1
    wire.script(lambda request: request.conversation[-1].text)

    for text in ("one", "two", "three"):
        await ask(CHAT, Message.user(text))

    assert [request.conversation[-1].text for request in wire.requests] == ["three"]
    assert wire.request_count == 3
