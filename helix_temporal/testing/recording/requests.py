"""A request as it is kept and compared: what the model reads, without ids and signatures."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from typing import Any, Self

from helix_temporal.core.messages import AttachmentPart, Message, ToolCallPart
from helix_temporal.core.transaction.json_patch import common_length
from helix_temporal.models import ModelRequest
from helix_temporal.testing.recording.masks import Masks


@dataclass(frozen=True, order=True)
class Question:
    """Each message and tool is JSON. When sorted, a conversation's requests follow each other."""

    messages: tuple[str, ...]
    instructions: str
    tools: tuple[str, ...]
    force: str

    @classmethod
    def of(cls, request: ModelRequest, masks: Masks) -> Self:
        """The question that `request` asks."""
        tools = sorted(request.tools, key=lambda tool: tool.name)
        return cls(
            instructions=masks.in_request(request.instructions),
            tools=tuple(comparable(masks.in_request(asdict(tool))) for tool in tools),
            messages=tuple(comparable(masks.in_request(_read(row))) for row in request.messages),
            force=request.force or "",
        )

    def shared_with(self, other: "Question") -> int:
        """How many messages both begin with."""
        return common_length(self.messages, other.messages)


def comparable(data: Any) -> str:
    """JSON that is equal for equal data, and held once however many requests repeat it."""
    return sys.intern(json.dumps(data, ensure_ascii=False, sort_keys=True))


def arguments_of(call: ToolCallPart) -> dict[str, Any] | str:
    """The arguments as data, or as they were written if they are no JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := call.arguments, dict):
            return arguments
    return call.text


def _read(row: Message) -> dict[str, Any]:
    """Results come in the order of their calls, so neither needs its id."""
    result = row.result
    fields = {
        "role": row.role,
        "text": row.text,
        "thinking": "".join(part.text for part in row.parts if part.type == "thinking"),
        "calls": [{"name": call.name, "arguments": arguments_of(call)} for call in row.calls],
        "tool": result and result.name,
        "error": result and result.error_code,
        "attachments": [_digest(part) for part in row.attachments],
    }
    read = {name: value for name, value in fields.items() if value}
    if result and result.is_json:
        read.pop("text", None)
        read["value"] = result.value
    return read


def _digest(part: AttachmentPart) -> str:
    return f"{part.label} sha256:{sha256(part.data or b'').hexdigest()[:16]}"
