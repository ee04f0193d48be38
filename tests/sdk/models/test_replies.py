"""The stored form of a reply."""

from dataclasses import fields, replace

from pydantic_ai import messages as ai

from helix_temporal.core.messages import Message
from helix_temporal.core.serialization import decode, encode, to_json
from helix_temporal.models import replies
from helix_temporal.models.replies import restore, store

FROM = {"provider_name": "acme", "provider_details": {"nested": [{"none": None}]}}
CITATION = ai.Citation(
    [ai.WebCitationSource("https://example.test", title="A page")],
    anchor=ai.ContentCitationAnchor(start=0, end=2),
)


def round_trip(response):
    restored = restore(decode(Message, encode(store(response))))
    for before, after in zip(response.parts, restored.parts, strict=True):
        if isinstance(after, ai.NativeToolReturnPart):
            after.timestamp = before.timestamp
    return replace(restored, timestamp=response.timestamp)


def test_every_kind_of_part_comes_back_as_it_was():
    response = ai.ModelResponse(
        [
            ai.ThinkingPart("Hmm", id="rs_1", signature="signed", **FROM),
            ai.NativeToolCallPart("web_search", {"query": "q"}, "s1", id="ws_1", **FROM),
            ai.NativeToolReturnPart("web_search", [{"url": "u"}], "s1", **FROM),
            ai.NativeToolReturnPart("web_search", None, "s2", outcome="failed"),
            ai.NativeToolSearchCallPart(args={"queries": ["q"]}, tool_call_id="s3", **FROM),
            ai.TextPart("Found", id="msg_1", citations=[CITATION], **FROM),
            ai.FilePart(ai.BinaryImage(b"\x89PNG\xff", media_type="image/png"), id="f1", **FROM),
            ai.CompactionPart("In short", encrypted_content="sealed", **FROM),
            ai.ToolCallPart("add", '{"a": 1}', "c1", id="fc_1", **FROM),
        ],
        model_name="large",
        provider_response_id="resp_1",
        finish_reason="tool_call",
        **FROM,
    )
    assert round_trip(response) == response


def test_the_stored_keys_are_our_own():
    message = store(
        ai.ModelResponse(
            [
                ai.ThinkingPart("Hmm", signature="signed", provider_name="acme"),
                ai.NativeToolCallPart("web_search", {"query": "q"}, "s1"),
                ai.TextPart("Found", citations=[CITATION]),
            ],
            model_name="large",
            provider_name="acme",
            provider_url="https://me:hunter2@example.test/v1",
        )
    )
    source = {"kind": "web", "url": "https://example.test", "title": "A page", "excerpts": []}
    assert message.provider == {"name": "acme", "model": "large", "url": "https://example.test/v1"}
    assert [part.provider for part in message.parts] == [
        {"name": "acme", "signature": "signed"},
        {"kind": "call", "tool": "web_search", "call_id": "s1", "arguments": {"query": "q"}},
        {"citations": [{"sources": [source], "anchor": {"kind": "content", "start": 0, "end": 2}}]},
    ]


def test_bulky_details_move_from_the_message_to_a_part():
    details = {"logprobs": [{"token": "a", "logprob": -0.5}] * 1000}
    response = ai.ModelResponse([ai.TextPart("a")], provider_name="acme", provider_details=details)
    assert len(to_json(store(response).provider)) < 100
    assert round_trip(response) == response


def test_pydantic_ai_has_every_attribute_that_is_stored():
    tables = [
        (ai.ModelResponse, replies._REPLY),
        (ai.TextPart, replies._TEXT),
        (ai.ThinkingPart, replies._THINKING),
        (ai.ToolCallPart, replies._PART),
        (ai.FilePart, replies._PART),
        *replies._NATIVE.values(),
    ]
    for kind, table in tables:
        assert set(table.values()) <= {field.name for field in fields(kind)}, kind
