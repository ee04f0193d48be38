"""Reads and writes a recording's file, where each request is stored as a change to the previous."""

import asyncio
import json
import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, ValidationError

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.serialization import Frozen, to_bytes
from helix_temporal.testing.recording.masks import redacted
from helix_temporal.testing.recording.requests import RecordedRequest, comparable
from helix_temporal.testing.recording.responses import RecordedResponse, message_of

RECORD_AGAIN = "record it again with HELIX_RECORD=1"

_EMPTY_REQUEST = RecordedRequest((), "", (), "")
_being_recorded: dict[Path, "Tape"] = {}
_being_recorded_lock = threading.Lock()


class _Entry(Frozen):
    """One request in the file. `instructions` (as lines) and `tools` are left out if unchanged."""

    instructions: list[str] | None = None
    tools: list[dict[str, Any]] | None = None
    force: str = ""
    shared_messages: NonNegativeInt = 0
    messages: list[dict[str, Any]] = Field(default_factory=list)
    answers: list[RecordedResponse] = Field(min_length=1)


class _File(Frozen):
    format: Literal[1]
    requests: list[_Entry]


class Tape:
    """The responses to each request: more than one if a session sent it again, as in a retry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.responses: dict[RecordedRequest, list[RecordedResponse]] = {}
        self.locks: dict[RecordedRequest, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Held while a request is with the provider, so that an equal one waits for it."""
        self._writing = threading.Lock()
        self._is_written = False

    @staticmethod
    def to_record(path: Path) -> "Tape":
        """The tape to record `path` with. Models that name the same file share one."""
        with _being_recorded_lock:
            tape = _being_recorded.get(path)
            if tape is None or (tape._is_written and not path.exists()):
                tape = _being_recorded[path] = Tape(path)
            return tape

    @classmethod
    def read(cls, path: Path) -> Self:
        """The tape in a file. Raises `InvalidInputError`."""
        tape, request = cls(path), _EMPTY_REQUEST
        try:
            for entry in _File.model_validate(json.loads(path.read_bytes())).requests:
                request = _request(entry, request)
                tape.responses[request] = entry.answers
                for response in entry.answers:
                    message_of(response.parts)
        except (OSError, ValueError, RecursionError) as error:
            raise InvalidInputError(
                f"The recording {path} can't be read ({_brief(error)}). Mend it, or {RECORD_AGAIN}."
            ) from None
        return tape

    async def add(self, request: RecordedRequest, response: RecordedResponse) -> None:
        """Add a response and rewrite the file at once, since any response may be the last."""
        self.responses.setdefault(request, []).append(response)
        try:
            await asyncio.to_thread(self._write)
        except OSError as error:
            self.responses[request].pop()
            raise InvalidInputError(
                f"The recording {self.path} can't be written ({_brief(error)}). Use another path."
            ) from None

    def _write(self) -> None:
        with self._writing:
            entries, previous = [], _EMPTY_REQUEST
            # Sorted, so that the order in which parallel sessions ran leaves no trace.
            for request, responses in sorted(self.responses.copy().items()):
                if responses:
                    entries.append(_entry(request, previous, responses))
                    previous = request
            data = _File(format=1, requests=entries).model_dump(exclude_defaults=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            temporary = self.path.with_name(f".{self.path.name}.{os.getpid()}")
            temporary.write_bytes(to_bytes(json.dumps(data, ensure_ascii=False, indent=2) + "\n"))
            temporary.replace(self.path)
            self._is_written = True


def _entry(
    request: RecordedRequest, previous: RecordedRequest, responses: list[RecordedResponse]
) -> _Entry:
    shared = request.shared_with(previous)
    has_new_instructions = request.instructions != previous.instructions
    return _Entry(
        instructions=request.instructions.split("\n") if has_new_instructions else None,
        tools=list(map(json.loads, request.tools)) if request.tools != previous.tools else None,
        force=request.force,
        shared_messages=shared,
        messages=list(map(json.loads, request.messages[shared:])),
        answers=responses,
    )


def _request(entry: _Entry, previous: RecordedRequest) -> RecordedRequest:
    lines, tools, messages = redacted([entry.instructions, entry.tools, entry.messages])
    return RecordedRequest(
        messages=(*previous.messages[: entry.shared_messages], *map(comparable, messages)),
        instructions=previous.instructions if lines is None else "\n".join(lines),
        tools=previous.tools if tools is None else tuple(map(comparable, tools)),
        force=entry.force,
    )


def _brief(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the top'}: {first['msg']}"
    return getattr(error, "strerror", None) or str(error)
