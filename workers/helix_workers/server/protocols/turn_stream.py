"""Tells a turn to a protocol's writer: the stored rows that the client lacks, then the events."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from sse_starlette import EventSourceResponse, ServerSentEvent

from helix_temporal import Failure, Helix, HelixError, PendingCall
from helix_temporal.core import ids
from helix_temporal.core.messages import Output, ThinkingPart, ToolResultPart
from helix_temporal.core.planner import FINISH
from helix_temporal.core.session import events
from helix_temporal.core.session.records import Log, RunStatus
from helix_temporal.stores.queries.event_feed import Cursor
from helix_temporal.stores.queries.views import pending_calls
from helix_workers.server.protocols.transcripts import Line, Transcript, lines_of
from helix_workers.server.responses import dumps
from helix_workers.server.sse import PING_SECONDS

Chunk: TypeAlias = dict[str, Any]
Chunks: TypeAlias = Iterator[Chunk]
Prose: TypeAlias = Literal["reasoning", "text"]


@dataclass(frozen=True)
class Ending:
    """Why a stream ends."""

    status: Literal["completed", "paused", "stopped", "failed"]
    output: Output | None = None
    pending: list[PendingCall] = field(default_factory=list)
    error: Failure | None = None


class Writer(Protocol):
    """One protocol's words for what happens, for the length of one response."""

    def begin(self) -> Chunks: ...

    def write(self, index: int, kind: Prose, text: str) -> Chunks:
        """More of the reply that will be row `index`."""

    def retract(self) -> Chunks:
        """What was written of this reply will never be in the history."""

    def add(self, line: Line) -> Chunks:
        """A message of the user's, or a reply whose prose has all been written."""

    def result(self, result: ToolResultPart) -> Chunks:
        """A call's result. It may be a child's, whose call the client has never seen."""

    def patch(self, patch: list[dict[str, Any]]) -> Chunks: ...

    def custom(self, name: str, data: Any) -> Chunks: ...

    def end(self, ending: Ending) -> Chunks: ...


def respond(
    helix: Helix,
    transcript: Transcript,
    writer: Writer,
    since: int,
    *,
    until: int | None = None,
    headers: dict[str, str] | None = None,
    last_frame: str | None = None,
) -> EventSourceResponse:
    """The rows from `since`, and the rest of their turn. With `until`, that turn is long over."""

    async def frames() -> AsyncGenerator[ServerSentEvent]:
        async with aclosing(_Teller(helix, transcript, writer).tell(since, until)) as told:
            async for chunks in told:
                for chunk in chunks:
                    yield ServerSentEvent(dumps(chunk), sep="\n")
        if last_frame:
            yield ServerSentEvent(last_frame, sep="\n")

    return EventSourceResponse(frames(), headers=headers, ping=PING_SECONDS, sep="\n")


class _Teller:
    """Sees to it that what a writer is told adds up to the history, whichever deltas came."""

    def __init__(self, helix: Helix, transcript: Transcript, writer: Writer) -> None:
        self._helix = helix
        self._transcript = transcript
        self._record = transcript.record
        self._writer = writer
        self._next_row = transcript.record.head.message_count
        self._written: dict[Prose, str] = {}
        self._results: set[str] = set()

    async def tell(self, since: int, until: int | None) -> AsyncGenerator[Chunks]:
        yield self._writer.begin()
        for line in self._transcript.lines:
            if since <= line.index and (until is None or line.index < until):
                yield self._line(line)
        if until is not None:
            yield self._writer.end(Ending("completed"))
            return
        for result in self._transcript.staged:
            yield self._result(result)
        after = str(Cursor(self._record.incarnation, self._record.lengths[Log.EVENTS]))
        try:
            run_id = None
            async with aclosing(self._helix.session(self._record.id).events(after=after)) as live:
                async for event in live:
                    if isinstance(
                        event, events.RunCompleted | events.RunStopped | events.RunFailed
                    ):
                        run_id = event.run_id  # A queued message may start another turn at once.
                        break
                    for line in await self._lines(event):
                        yield self._line(line)
                    yield self._event(event)
            ending = await self._ending(run_id)
        except HelixError as error:
            ending = Ending("failed", error=error.failure)
        yield self._retract()
        yield self._writer.end(ending)

    async def _lines(self, event: events.Event) -> list[Line]:
        if not isinstance(event, events.MessageAdded) or event.origin:
            return []
        self._next_row = event.index + 1
        return await lines_of(self._helix, self._record.id, event.index, [event.message])

    def _event(self, event: events.Event) -> Chunks:
        match event:
            case events.TextDelta():
                yield from self._write(self._next_row, "text", event.text)
            case events.ThinkingDelta():
                yield from self._write(self._next_row, "reasoning", event.text)
            case events.StepReset():
                yield from self._retract()
            case events.ToolEnd() if event.name != FINISH:
                yield from self._result(event.result)
            case events.StatePatch():
                yield from self._writer.patch(event.patch)
            case events.Custom():
                yield from self._writer.custom(event.name, event.data)

    def _line(self, line: Line) -> Chunks:
        message = line.message
        if message.result:
            yield from self._result(message.result)
            return
        if message.role == "assistant":
            if not message.text.startswith(self._written.get("text", "")):
                yield from self._retract()
            if not self._written:
                thoughts = (part.text for part in message.parts if isinstance(part, ThinkingPart))
                yield from self._write(line.index, "reasoning", "".join(thoughts))
            rest = message.text[len(self._written.get("text", "")) :]
            yield from self._write(line.index, "text", rest)
            self._written = {}
        yield from self._writer.add(line)

    def _write(self, index: int, kind: Prose, text: str) -> Chunks:
        if text:
            self._written[kind] = self._written.get(kind, "") + text
            yield from self._writer.write(index, kind, text)

    def _retract(self) -> Chunks:
        if self._written:
            self._written = {}
            yield from self._writer.retract()

    def _result(self, result: ToolResultPart) -> Chunks:
        if result.call_id not in self._results:  # It comes as an event, and again as a row.
            self._results.add(result.call_id)
            yield from self._writer.result(result)

    async def _ending(self, run_id: str | None) -> Ending:
        store = self._helix.store
        record = await store.transactor.reload(self._record)
        if run_id is None and (waiting := list(record.head.pending(record.id))):
            return Ending("paused", pending=await pending_calls(store.transactor, waiting))
        run_id = run_id or ids.last_live_run_id(record)
        run = await store.run_record(record, run_id) if run_id else None
        if run is None or run.status is RunStatus.COMPLETED:
            output = run.output if run else None
            return Ending("completed", output and await store.transactor.whole(record.id, output))
        if run.status is RunStatus.FAILED:
            return Ending("failed", error=run.error)
        return Ending("stopped")
