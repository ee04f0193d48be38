"""The spans of model requests and tool calls."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any

from opentelemetry.trace import Span, SpanKind

from helix_temporal import Message, Tool, tracing
from helix_temporal.core.messages import TextPart, ThinkingPart, ToolCallPart, ToolResultPart
from helix_temporal.core.serialization import to_json
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.models import Model, ModelReply, ModelRequest

LONGEST_TEXT = 32_000


def model_span(session: SessionRecord, model: Model) -> AbstractContextManager[Span]:
    """The span around one model request."""
    provider, _, name = model.name.partition(":") if ":" in model.name else ("", "", model.name)
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai" if provider.startswith("openai") else provider or name,
        "gen_ai.request.model": name,
    }
    return tracing.span(f"chat {name}", SpanKind.CLIENT, attributes, session)


def note_reply(span: Span, request: ModelRequest, reply: ModelReply) -> None:
    """Add a reply's attributes to its span. Of the input, only the new messages are kept."""
    if not span.is_recording():
        return
    usage, about = reply.usage, reply.message.provider or {}
    ending = "tool_call" if reply.message.calls else "stop"
    reason = ending if reply.stop == "complete" else reply.stop
    attributes = {
        "gen_ai.response.model": about.get("model"),
        "gen_ai.response.id": about.get("id"),
        "gen_ai.response.finish_reasons": [reason],
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "helix.usage.cost": None if usage.unpriced_requests else usage.cost,
    }
    if tracing.captures_content():
        new = list(takewhile(lambda m: m.role != "assistant", reversed(request.messages)))
        attributes |= {
            "gen_ai.system_instructions": to_json([_text("text", request.instructions)]),
            "gen_ai.input.messages": to_json([_message(each) for each in reversed(new)]),
            "gen_ai.output.messages": to_json([_message(reply.message, finish_reason=reason)]),
        }
    tracing.annotate(span, attributes)


def tool_span(
    session: SessionRecord, tool: Tool[..., Any], call: ToolCallPart
) -> AbstractContextManager[Span]:
    """The span around a tool's body. Spans that the tool makes become its children."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.call_id,
    }
    return tracing.span(f"execute_tool {tool.name}", SpanKind.INTERNAL, attributes, session)


def note_result(span: Span, call: ToolCallPart, result: ToolResultPart) -> None:
    """Add a call's outcome to its span."""
    if result.error_code:
        tracing.fail(span, result.error_code)
    if span.is_recording() and tracing.captures_content():
        texts = {"arguments": call.text, "result": result.text}
        tracing.annotate(
            span, {f"gen_ai.tool.call.{k}": v[:LONGEST_TEXT] for k, v in texts.items()}
        )


def _message(message: Message, **more: str) -> dict[str, Any]:
    return {"role": message.role, "parts": list(_parts(message)), **more}


def _parts(message: Message) -> Iterable[dict[str, Any]]:
    for part in message.parts:
        text = part.text[:LONGEST_TEXT]
        if isinstance(part, TextPart | ThinkingPart):
            yield _text("text" if isinstance(part, TextPart) else "reasoning", text)
        elif isinstance(part, ToolCallPart):
            yield {"type": "tool_call", "id": part.call_id, "name": part.name, "arguments": text}
        elif isinstance(part, ToolResultPart):
            yield {"type": "tool_call_response", "id": part.call_id, "response": text}


def _text(kind: str, text: str) -> dict[str, Any]:
    return {"type": kind, "content": text[:LONGEST_TEXT]}
