"""A session's history as a chat shows it."""

from dataclasses import dataclass
from typing import Any, Self

from helix_temporal import Helix, Message, PendingCall
from helix_temporal.core.messages import AttachmentPart, Part, ToolCallPart, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.serialization import replace
from helix_temporal.core.session import blob_refs
from helix_temporal.core.session.records import SessionRecord

OUR_IDS = "helix-"
"""How the ids begin that the server gives to messages."""


def row_id(index: int) -> str:
    """The id of a row that no front end has named."""
    return f"{OUR_IDS}{index}"


@dataclass(frozen=True)
class Line:
    """A row that a chat shows. Only a result or an attachment can be a preview."""

    index: int
    message: Message

    @property
    def id(self) -> str:
        return self.message.id or row_id(self.index)


async def lines_of(helix: Helix, session_id: str, first: int, rows: list[Message]) -> list[Line]:
    """The rows from index `first`, less the hidden ones and the call that gives an output."""
    shown = {}
    for index, row in enumerate(rows, first):
        parts = tuple(
            part
            for part in row.parts
            if not (isinstance(part, ToolCallPart | ToolResultPart) and part.name == FINISH)
        )
        if parts and not row.hidden:
            shown[index] = replace(row, parts=parts)
    every = (part for row in shown.values() for part in row.parts)
    wanted = [part.ref.digest for part in every if part.ref and _is_shown_whole(part)]
    blobs = await helix.store.transactor.blobs(session_id, wanted)

    def whole(part: Part) -> Part:
        return blob_refs.restore_part(part, blobs) if _is_shown_whole(part) else part

    return [Line(n, replace(row, parts=tuple(map(whole, row.parts)))) for n, row in shown.items()]


def _is_shown_whole(part: Part) -> bool:
    return not isinstance(part, ToolResultPart | AttachmentPart)


@dataclass(frozen=True)
class Transcript:
    """A session at one moment."""

    record: SessionRecord
    lines: list[Line]
    state: dict[str, Any]
    pending: list[PendingCall]

    @classmethod
    async def read(cls, helix: Helix, record: SessionRecord) -> Self:
        rows = await helix.store.history.read(record, whole=False)
        info = await helix.store.describe(record)
        return cls(record, await lines_of(helix, record.id, 0, rows), info.state, info.pending)

    @property
    def staged(self) -> list[ToolResultPart]:
        """The results of the open step, which become rows only when it closes."""
        calls = self.record.head.calls
        return [call.result for call in calls if call.result and call.part.name != FINISH]

    @property
    def questions(self) -> list[Line]:
        """What the user has said."""
        return [line for line in self.lines if line.message.role == "user"]

    def question(self, message_id: str) -> Line | None:
        """The user's message with this id."""
        return next((line for line in reversed(self.questions) if line.id == message_id), None)
