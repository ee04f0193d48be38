"""Reads the part of a session's history that a chat front end shows."""

from dataclasses import dataclass
from typing import Any, Self

from helix_temporal import Helix, Message, PendingCall
from helix_temporal.core.messages import AttachmentPart, Part, ToolCallPart, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.records import SessionRecord

ID_PREFIX = "helix-"
"""The prefix of the message ids that the server generates."""


def row_id(index: int) -> str:
    """The id of the message at `index`, if no front end gave it one."""
    return f"{ID_PREFIX}{index}"


@dataclass(frozen=True)
class ChatRow:
    """A visible message and its index. Only its tool results and attachments may be previews."""

    index: int
    message: Message

    @property
    def id(self) -> str:
        return self.message.id or row_id(self.index)


async def visible_rows(
    helix: Helix, session_id: str, first: int, messages: list[Message]
) -> list[ChatRow]:
    """Number `messages` from `first`, dropping hidden ones and `__finish__` calls and results."""
    shown = {}
    for index, message in enumerate(messages, first):
        parts = tuple(
            part
            for part in message.parts
            if not (isinstance(part, ToolCallPart | ToolResultPart) and part.name == FINISH)
        )
        if parts and not message.hidden:
            shown[index] = replace(message, parts=parts)
    every = (part for message in shown.values() for part in message.parts)
    wanted = [part.ref.digest for part in every if part.ref and _is_shown_whole(part)]
    blobs = await helix.store.transactor.blobs(session_id, wanted)

    def whole(part: Part) -> Part:
        return blob_refs.restore_part(part, blobs) if _is_shown_whole(part) else part

    return [ChatRow(n, replace(m, parts=tuple(map(whole, m.parts)))) for n, m in shown.items()]


def _is_shown_whole(part: Part) -> bool:
    return not isinstance(part, ToolResultPart | AttachmentPart)


@dataclass(frozen=True)
class Transcript:
    """A session's visible messages, state and pending calls, all read from one record."""

    record: SessionRecord
    rows: list[ChatRow]
    state: dict[str, Any]
    pending: list[PendingCall]

    @classmethod
    async def read(cls, helix: Helix, record: SessionRecord) -> Self:
        messages = await helix.store.history.read(record, whole=False)
        info = await helix.store.describe(record)
        rows = await visible_rows(helix, record.id, 0, messages)
        return cls(record, rows, info.state, info.pending)

    @property
    def open_results(self) -> list[ToolResultPart]:
        """The tool results of the open step. They join the history only when it closes."""
        calls = self.record.head.calls
        return [call.result for call in calls if call.result and call.part.name != FINISH]

    @property
    def user_rows(self) -> list[ChatRow]:
        """The user's messages."""
        return [row for row in self.rows if row.message.role == "user"]

    def user_row(self, message_id: str) -> ChatRow | None:
        """The user's message with this id."""
        return next((row for row in reversed(self.user_rows) if row.id == message_id), None)
