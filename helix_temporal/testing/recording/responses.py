"""A model's response as it is recorded, and how it is replayed."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import Field

from helix_temporal.core.errors import Failure, ProviderError
from helix_temporal.core.messages import Message, Part, ToolCallPart, Usage
from helix_temporal.core.serialization import Frozen, to_json
from helix_temporal.models import ModelReply, OnDelta, Stop
from helix_temporal.testing.recording.masks import Masks
from helix_temporal.testing.recording.requests import arguments_of

DeltaKind = Literal["text", "thinking"]


class RecordedResponse(Frozen):
    """A reply, or the error with which the provider refused the request."""

    model: str = ""
    parts: list[dict[str, Any]] = Field(default_factory=list)
    deltas: str = Field("", pattern=r"^((text|thinking)( \d{1,9})+(, |$))*$")
    """The lengths of the fragments, as in `thinking 12, text 4 7`."""
    stop: Stop = "complete"
    stop_detail: str = ""
    usage: Usage = Usage()
    error: Failure | None = None

    @classmethod
    def of(cls, reply: ModelReply, deltas: Sequence[tuple[DeltaKind, str]], masks: Masks) -> Self:
        """Record a reply, without what only the provider needs back: ids, signatures, its URL."""
        parts = [p for p in reply.message.parts if (p.provider or {}).get("kind") != "reply"]
        runs = groupby((delta for delta in deltas if delta[1]), lambda delta: delta[0])
        return cls(
            model=str((reply.message.provider or {}).get("model", "")),
            parts=masks.in_reply([_to_recorded(part) for part in parts]),
            deltas=", ".join(
                " ".join([kind, *(str(len(text)) for _, text in run)]) for kind, run in runs
            ),
            stop=reply.stop,
            stop_detail=masks.in_reply(reply.stop_detail),
            usage=reply.usage,
        )

    def replay(self, masks: Masks, on_delta: OnDelta) -> ModelReply:
        """Stream and return the recorded reply, or raise the recorded error."""
        if self.error:
            raise ProviderError(self.error.message, self.error.code, retryable=False)
        message = message_of(masks.unmask(self.parts), self.model)
        self._stream(message, on_delta)
        return ModelReply(message, self.stop, masks.unmask(self.stop_detail), self.usage)

    def _stream(self, message: Message, on_delta: OnDelta) -> None:
        """Replay the deltas. The last of a kind takes the rest, since masks change lengths."""
        cuts: list[tuple[DeltaKind, int]] = [
            ("text" if kind == "text" else "thinking", int(length))
            for kind, *lengths in (run.split() for run in self.deltas.split(", ") if run)
            for length in lengths
        ]
        last = {kind: index for index, (kind, _) in enumerate(cuts)}
        rest = {kind: "".join(p.text for p in message.parts if p.type == kind) for kind in last}
        for index, (kind, length) in enumerate(cuts):
            fragment = rest[kind] if index == last[kind] else rest[kind][:length]
            rest[kind] = rest[kind][length:]
            if fragment:
                on_delta(kind, fragment)


def message_of(parts: Sequence[dict[str, Any]], model: str = "") -> Message:
    """Rebuild a reply from recorded parts. Raises `ValueError` if they are malformed."""
    about = {"model": model} if model else None
    restored = [_from_recorded(part) for part in parts]
    return Message.model_validate({"role": "assistant", "parts": restored, "provider": about})


def _to_recorded(part: Part) -> dict[str, Any]:
    if isinstance(part, ToolCallPart):
        return {"type": part.type, "name": part.name, "arguments": arguments_of(part)}
    recorded = {"type": part.type} | part.model_dump(exclude={"provider"}, exclude_defaults=True)
    data = {k: v for k, v in (part.provider or {}).items() if k not in ("id", "signature")}
    return recorded | {"provider": data} if data.keys() - {"name"} else recorded


def _from_recorded(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") != "tool_call":
        return part
    arguments = part.get("arguments", {})
    text = arguments if isinstance(arguments, str) else to_json(arguments)
    return part | {"text": text, "call_id": f"call_{uuid4().hex[:24]}"}
