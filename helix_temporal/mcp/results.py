"""Turns a server's result into a tool's return value."""

import json
from base64 import b64decode
from typing import Any

from mcp import types

from helix_temporal.core import media_types
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import MAX_NAME_LENGTH
from helix_temporal.core.serialization import to_json
from helix_temporal.definitions.attachments import Attachment

Piece = str | Attachment


def value_of(result: types.CallToolResult) -> object:
    """The result as text, JSON data, or a list of text and attachments, without duplicates."""
    pieces = [_piece(block) for block in result.content]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    has_files = len(texts) < len(pieces)
    if (data := result.structured_content) is not None:
        repeated = [form for form in _unwrappings(data) if _texts_repeat(texts, form)]
        if not has_files and (repeated or not texts):
            return repeated[0] if repeated else data
        if not repeated:
            pieces.append(to_json(data))
    return pieces if has_files else "\n".join(map(str, pieces))


def error_text(result: types.CallToolResult) -> str:
    """The text of an `isError` result. Errors can't hold attachments, so those are only named."""
    value = value_of(result)
    if isinstance(value, list) and any(isinstance(piece, Attachment) for piece in value):
        return "\n".join(p if isinstance(p, str) else f"[{p.media_type}]" for p in value)
    text = value if isinstance(value, str) else to_json(value)
    return text or "The tool failed, and gave no reason."


def _piece(block: types.ContentBlock) -> Piece:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type)
        case types.ResourceLink():
            details = (block.title or block.name, block.mime_type, block.description)
            return f"[Link to {block.uri}: {', '.join(filter(None, details))}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[Resource {resource.uri}]\n{resource.text}"
    name = resource.uri.rstrip("/").rpartition("/")[2][-MAX_NAME_LENGTH:]
    return _file(resource.blob, resource.mime_type or media_types.UNKNOWN, name)


def _file(encoded: str, media_type: str, name: str = "") -> Piece:
    try:
        return Attachment(b64decode(encoded), media_type, name)
    except (ValueError, InvalidInputError) as error:  # The call ran, so keep the rest.
        return f"[The server sent a file that can't be read: {error}]"


def _unwrappings(data: Any) -> list[Any]:
    """`data`, and its value if it is `{"result": value}`, which is how servers wrap non-objects."""
    return [data, data["result"]] if isinstance(data, dict) and list(data) == ["result"] else [data]


def _texts_repeat(texts: list[str], data: Any) -> bool:
    """Whether the texts only repeat the data, whole or item by item, as the protocol advises."""
    if len(texts) == 1 and _is_text_of(texts[0], data):
        return True
    return isinstance(data, list) and len(texts) == len(data) and all(map(_is_text_of, texts, data))


def _is_text_of(text: str, data: Any) -> bool:
    try:
        return bool(text == data or json.loads(text) == data)
    except (ValueError, RecursionError):
        return False
