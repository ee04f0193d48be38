"""The routes for the AI SDK's `useChat`, and what they take from a request."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from sse_starlette import EventSourceResponse

from helix_temporal import Attachment, Helix
from helix_temporal.core.errors import InvalidInputError
from helix_workers.server.attachments import Links, from_url
from helix_workers.server.auth import Access, AccessDep, Record, unescape
from helix_workers.server.protocols import requests, turn_stream
from helix_workers.server.protocols.ai_sdk_writer import AiSdkWriter, history, reply_id
from helix_workers.server.protocols.requests import Answer, Intent, Said
from helix_workers.server.protocols.transcripts import Line, Transcript
from helix_workers.server.responses import Json
from helix_workers.server.sse import EVENT_STREAM

router = APIRouter(prefix="/ai-sdk", tags=["AI SDK"])

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}


class Sent(BaseModel):
    """What the client sends has many more fields than are read here."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class UIApproval(Sent):
    approved: bool | None = None
    reason: str | None = None


class UIPart(Sent):
    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Any = None
    error_text: str = ""
    approval: UIApproval | None = None


class UIMessage(Sent):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart] = Field(fail_fast=True)


class ChatRequest(Sent):
    """What `DefaultChatTransport` posts. Only the last message is read."""

    id: str
    messages: list[UIMessage] = Field(fail_fast=True)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class Chat(BaseModel):
    """A chat's initial `messages`, and the session's state."""

    messages: list[dict[str, Any]]
    state: dict[str, Any]


@router.post("/{agent}", response_class=EventSourceResponse, responses=EVENT_STREAM)
async def run_ai_sdk(
    agent: str, body: ChatRequest, access: AccessDep, request: Request
) -> Response:
    """Send, edit or regenerate a message, or answer calls."""
    last = body.messages[-1] if body.messages else None
    if last is None or last.role == "system":
        raise InvalidInputError("The last message must be the user's, or a reply with answers.")
    links = Links.of(request, body.id)
    if last.role == "user":
        intent = Intent(unescape(agent), body.id, await _said(access, body, last), ())
        transcript = await requests.act(access, intent)
        return _whole_reply(access.helix, transcript, links, transcript.question(last.id))
    intent = Intent(unescape(agent), body.id, None, [*_answers(last)])
    transcript = await requests.act(access, intent)
    held = {part.tool_call_id for part in last.parts if part.tool_call_id}
    writer = AiSdkWriter(transcript, links, last.id, held)
    return _respond(access.helix, transcript, writer, _first_lacking(transcript, last, held))


@router.get(
    "/{agent}/{session_id}/stream",
    response_class=EventSourceResponse,
    responses=EVENT_STREAM | {204: {"description": "The chat has not begun."}},
)
async def resume_ai_sdk(
    agent: str, session_id: str, access: AccessDep, request: Request
) -> Response:
    """The latest reply from its start, also if it ended while the client was away."""
    if not (record := await access.find(unescape(session_id))):
        return Response(status_code=204)
    transcript = await requests.read(access, unescape(agent), record)
    return _whole_reply(access.helix, transcript, Links.of(request, record.id), None)


@router.get("/{agent}/{session_id}/messages", response_model=Chat)
async def load_ai_sdk(agent: str, record: Record, access: AccessDep, request: Request) -> Json:
    """The history as UI messages, and the state."""
    transcript = await requests.read(access, unescape(agent), record)
    messages = history(transcript, Links.of(request, record.id))
    return Json(Chat(messages=messages, state=transcript.state))


def _whole_reply(
    helix: Helix, transcript: Transcript, links: Links, question: Line | None
) -> Response:
    """The reply to `question`, or else to the latest."""
    asked = [line.index for line in transcript.questions]
    since = (question.index if question else max(asked, default=-1)) + 1
    until = next((index for index in asked if index >= since), None)
    writer = AiSdkWriter(transcript, links, reply_id(since), set())
    return _respond(helix, transcript, writer, since, until)


def _respond(
    helix: Helix, transcript: Transcript, writer: AiSdkWriter, since: int, until: int | None = None
) -> Response:
    return turn_stream.respond(
        helix, transcript, writer, since, until=until, headers=HEADERS, last_frame="[DONE]"
    )


def _first_lacking(transcript: Transcript, reply: UIMessage, held: set[str]) -> int:
    """The client appends to its `reply`. If it sends answers again, it missed what followed."""
    last_step = takewhile(lambda part: part.type != "step-start", reversed(reply.parts))
    if any(part.tool_call_id for part in last_step):
        for line in reversed(transcript.lines):
            if line.message.role == "user":
                break
            if any(call.call_id in held for call in line.message.calls):
                return line.index + 1
    return transcript.record.head.message_count


async def _said(access: Access, body: ChatRequest, message: UIMessage) -> Said:
    content: list[str | Attachment] = []
    for part in message.parts:
        if part.type == "text":
            content.append(part.text)
        elif part.type == "file":
            name = part.filename or ""
            content.append(await from_url(access, body.id, part.url, part.media_type, name))
    regenerate = body.trigger == "regenerate-message"
    may_edit = regenerate or body.message_id == message.id
    return Said(message.id, content, may_edit=may_edit, regenerate=regenerate)


def _answers(reply: UIMessage) -> Iterator[Answer]:
    for part in reply.parts:
        match part.tool_call_id, part.state, part.approval:
            case str(call_id), "output-available", _:
                yield Answer(call_id, "client", part.output)
            case str(call_id), "output-error", _:
                yield Answer(call_id, "client", error=part.error_text or "The tool failed.")
            case str(call_id), "approval-responded", UIApproval(approved=True):
                yield Answer(call_id, "approval")
            case str(call_id), "approval-responded", UIApproval(approved=False, reason=reason):
                yield Answer(call_id, "approval", error=reason or "")
