"""The AG-UI routes, and the parsing of their requests."""

from collections.abc import Iterator
from typing import Any

from ag_ui.core import (
    ContentPart,
    DataSource,
    ResumeEntry,
    RunAgentInput,
    TextInputContent,
    ToolMessage,
    UserMessage,
)
from fastapi import APIRouter, Request
from pydantic import BaseModel
from sse_starlette import EventSourceResponse

from helix_temporal import Attachment
from helix_temporal.core.errors import InvalidInputError
from helix_workers.server.attachments import Links, from_base64, from_url
from helix_workers.server.auth import Access, AccessDep, AuthenticatedRoute, RecordDep, unescape
from helix_workers.server.protocols import requests, turn_stream
from helix_workers.server.protocols.ag_ui_writer import AgUiWriter, history
from helix_workers.server.protocols.requests import Answer, ChatCommand, UserInput
from helix_workers.server.responses import Json
from helix_workers.server.sse import EVENT_STREAM

router = APIRouter(prefix="/ag-ui", tags=["AG-UI"], route_class=AuthenticatedRoute)


class Thread(BaseModel):
    """An agent's `initialMessages` and `initialState`."""

    messages: list[dict[str, Any]]
    state: dict[str, Any]


@router.post("/{agent}", response_class=EventSourceResponse, responses=EVENT_STREAM)
async def run_ag_ui(
    agent: str, body: RunAgentInput, access: AccessDep, request: Request
) -> EventSourceResponse:
    """Send a message or answers. A request with nothing new joins the thread where it is."""
    user_input = await _user_input(access, body)
    command = ChatCommand(unescape(agent), body.thread_id, user_input, list(_answers(body)))
    transcript = await requests.apply(access, command)
    user_row = transcript.user_row(user_input.id) if user_input else None
    since = user_row.index + 1 if user_row else transcript.record.head.message_count
    client_ids = [message.id for message in body.messages]
    links = Links.of(request, body.thread_id)
    writer = AgUiWriter(transcript, links, since, body.run_id, client_ids)
    return turn_stream.respond(access.helix, transcript, writer, since)


@router.get("/{agent}/{session_id}/messages", response_model=Thread)
async def load_ag_ui(agent: str, record: RecordDep, access: AccessDep, request: Request) -> Json:
    """The history as AG-UI messages, and the state."""
    transcript = await requests.load_transcript(access, unescape(agent), record)
    messages = history(transcript, Links.of(request, record.id))
    return Json(Thread(messages=messages, state=transcript.state))


async def _user_input(access: Access, body: RunAgentInput) -> UserInput | None:
    last = body.messages[-1] if body.messages else None
    if not isinstance(last, UserMessage):
        return None
    props = body.forwarded_props
    regenerate = isinstance(props, dict) and props.get("regenerate") is True
    content = (
        last.content
        if isinstance(last.content, str)
        else [await _content_item(access, body.thread_id, part) for part in last.content]
    )
    return UserInput(last.id, content, may_edit=True, regenerate=regenerate, request_id=body.run_id)


async def _content_item(access: Access, session_id: str, part: ContentPart) -> str | Attachment:
    if isinstance(part, TextInputContent):
        return part.text
    source, metadata = part.source, part.metadata if isinstance(part.metadata, dict) else {}
    name = metadata.get("filename") or ""
    if isinstance(source, DataSource):
        return from_base64(source.value, source.mime_type, name)
    return await from_url(access, session_id, source.value, source.mime_type, name)


def _answers(body: RunAgentInput) -> Iterator[Answer]:
    for message in body.messages:
        if isinstance(message, ToolMessage):
            text, error = _text(message), message.error or None
            yield Answer(message.tool_call_id, "client", text, error, is_text=True)
    yield from map(_decision, body.resume or ())


def _decision(entry: ResumeEntry) -> Answer:
    denial: str | None
    match entry.status, entry.payload:
        case "cancelled", _:
            denial = ""
        case _, {"approved": True}:
            denial = None
        case _, {"approved": False, "reason": str(reason)}:
            denial = reason
        case _, {"approved": False}:
            denial = ""
        case _:
            raise InvalidInputError(
                f"The payload for interrupt {entry.interrupt_id!r} needs `approved`: true or false."
            )
    return Answer(entry.interrupt_id, "approval", error=denial)


def _text(message: ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    texts = [part.text for part in message.content if isinstance(part, TextInputContent)]
    if len(texts) < len(message.content):
        raise InvalidInputError(f"Message {message.id!r} has media, and a result is only text.")
    return "\n".join(texts)
