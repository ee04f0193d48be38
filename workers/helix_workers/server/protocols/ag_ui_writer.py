"""A history as AG-UI's messages, and a turn as its events."""

from itertools import takewhile
from typing import Any
from uuid import uuid4

from helix_temporal import PendingCall
from helix_temporal.core.messages import AttachmentPart, Part, ToolCallPart, ToolResultPart
from helix_workers.server.attachments import Links
from helix_workers.server.protocols.transcripts import OUR_IDS, Line, Transcript, row_id
from helix_workers.server.protocols.turn_stream import Chunk, Chunks, Ending, Prose

DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def history(transcript: Transcript, links: Links) -> list[Chunk]:
    """All that is stored, with the results of the open step."""
    return _messages(transcript.lines, links) + [_tool_message(r, links) for r in transcript.staged]


class AgUiWriter:
    """Opens with a snapshot of the rows before `since`, which replaces what the client `held`."""

    def __init__(
        self, transcript: Transcript, links: Links, since: int, run_id: str, held: list[str]
    ) -> None:
        earlier = [line for line in transcript.lines if line.index < since]
        self._run = {"threadId": transcript.record.id, "runId": run_id}
        self._state = transcript.state
        self._held = held
        self._links = links
        self._messages = _messages(earlier, links)
        self._calls = {call.call_id for line in earlier for call in line.message.calls}
        self._text: str | None = None
        self._reasoning: str | None = None

    def begin(self) -> Chunks:
        yield {"type": "RUN_STARTED", **self._run}
        # The client keeps its own order for the messages that it has, and appends the others. So
        # one that missed a turn is first cut back to where it agrees.
        ours = {message["id"] for message in self._messages}
        kept = [each for each in self._held if each in ours]
        pairs = zip(self._messages, kept, strict=False)
        agreed = [message for message, _ in takewhile(lambda p: p[0]["id"] == p[1], pairs)]
        if len(agreed) < len(kept):
            yield {"type": "MESSAGES_SNAPSHOT", "messages": agreed}
        yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
        yield {"type": "STATE_SNAPSHOT", "snapshot": self._state}

    def write(self, index: int, kind: Prose, text: str) -> Chunks:
        if kind == "reasoning":
            if not self._reasoning:
                self._reasoning = f"{OUR_IDS}{uuid4().hex}"
                named = {"messageId": self._reasoning}
                yield {"type": "REASONING_START", **named}
                yield {"type": "REASONING_MESSAGE_START", **named, "role": "reasoning"}
            yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._reasoning, "delta": text}
            return
        yield from self._close_reasoning()
        if not self._text:
            self._text = row_id(index)
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._text, "role": "assistant"}
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._text, "delta": text}

    def retract(self) -> Chunks:
        yield from self._close()
        yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}

    def add(self, line: Line) -> Chunks:
        yield from self._close()
        self._messages += _messages([line], self._links)
        if line.message.attachments:  # The events for a message carry only text.
            yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
        elif line.message.role == "user":
            yield {"type": "TEXT_MESSAGE_START", "messageId": line.id, "role": "user"}
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": line.id, "delta": line.message.text}
            yield {"type": "TEXT_MESSAGE_END", "messageId": line.id}
        for call in line.message.calls:
            yield from self._call(call, line.id)

    def result(self, result: ToolResultPart) -> Chunks:
        if result.call_id in self._calls:
            self._messages.append(message := _tool_message(result, self._links))
            shared = {key: value for key, value in message.items() if key not in ("id", "error")}
            yield {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **shared}

    def patch(self, patch: list[dict[str, Any]]) -> Chunks:
        yield {"type": "STATE_DELTA", "delta": patch}

    def custom(self, name: str, data: Any) -> Chunks:
        yield {"type": "CUSTOM", "name": name, "value": data}

    def end(self, ending: Ending) -> Chunks:
        if ending.error:
            yield {"type": "RUN_ERROR", "message": ending.error.message, "code": ending.error.code}
            return
        for waiting in ending.pending:
            if waiting.call_id not in self._calls:  # A child's.
                yield from self._call(waiting.call, f"{OUR_IDS}call-{waiting.call_id}")
        output = ending.output.value if ending.output else None
        result = {} if output is None else {"result": output}
        yield {"type": "RUN_FINISHED", **self._run, "outcome": _outcome(ending), **result}

    def _call(self, call: ToolCallPart, parent: str) -> Chunks:
        self._calls.add(call.call_id)
        named = {"toolCallId": call.call_id}
        start = {"toolCallName": call.name, "parentMessageId": parent}
        yield {"type": "TOOL_CALL_START", **named, **start}
        yield {"type": "TOOL_CALL_ARGS", **named, "delta": _arguments(call)}
        yield {"type": "TOOL_CALL_END", **named}

    def _close(self) -> Chunks:
        yield from self._close_reasoning()
        if self._text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._text}
            self._text = None

    def _close_reasoning(self) -> Chunks:
        if self._reasoning:
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._reasoning}
            yield {"type": "REASONING_END", "messageId": self._reasoning}
            self._reasoning = None


def _messages(lines: list[Line], links: Links) -> list[Chunk]:
    messages = []
    for line in lines:
        row = line.message
        if row.result:
            messages.append(_tool_message(row.result, links))
        elif row.attachments:
            parts = [_content_part(part, links) for part in row.parts]
            messages.append({"id": line.id, "role": row.role, "content": parts})
        elif row.text or row.calls:
            content = {"content": row.text} if row.text else {}
            calls = {"toolCalls": [_tool_call(call) for call in row.calls]} if row.calls else {}
            messages.append({"id": line.id, "role": row.role, **content, **calls})
    return messages


def _content_part(part: Part, links: Links) -> Chunk:
    if not isinstance(part, AttachmentPart):
        return {"type": "text", "text": part.text}
    kind = part.media_type.partition("/")[0]
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": "url", "value": links.to(part), "mimeType": part.media_type},
        "metadata": {"filename": part.name, "size": part.size},
    }


def _tool_call(call: ToolCallPart) -> Chunk:
    function = {"name": call.name, "arguments": _arguments(call)}
    return {"id": call.call_id, "type": "function", "function": function}


def _arguments(call: ToolCallPart) -> str:
    return call.text.strip() or "{}"


def _tool_message(result: ToolResultPart, links: Links) -> Chunk:
    files = links.listed(result.attachments)
    about = {"ref": result.ref, "errorCode": result.error_code, "attachments": files}
    about = {key: value for key, value in about.items() if value}
    return {
        "id": f"{OUR_IDS}result-{result.call_id}",
        "role": "tool",
        "toolCallId": result.call_id,
        "content": result.text,
        **({"error": result.text} if result.is_error else {}),
        **({"metadata": {"helix": about}} if about else {}),
    }


def _outcome(ending: Ending) -> Chunk:
    if interrupts := [_interrupt(call) for call in ending.pending if call.kind == "approval"]:
        return {"type": "interrupt", "interrupts": interrupts}
    if ending.pending:
        return {"type": "success", "pendingToolCallIds": [call.call_id for call in ending.pending]}
    return {"type": "cancelled" if ending.status == "stopped" else "success"}


def _interrupt(call: PendingCall) -> Chunk:
    return {
        "id": call.call_id,
        "reason": "tool_call",
        "message": f"Allow {call.name}?",
        "toolCallId": call.call_id,
        "responseSchema": DECISION,
        **({"expiresAt": call.deadline} if call.deadline else {}),
    }
