"""The stand-in server is faithful: its events fit the SDKs' types, and it refuses as they do."""

import httpx2
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.wire import Call, Reply, Thinking, chat, messages, responses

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
