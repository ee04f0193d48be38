"""The file: each request written as what it adds to the one above it, with what was answered."""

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
from helix_temporal.testing.recording.requests import Question, comparable
from helix_temporal.testing.recording.responses import Answer, message_of

RECORD_AGAIN = "record it again with HELIX_RECORD=1"

_NOTHING = Question((), "", (), "")
_being_recorded: dict[Path, "Tape"] = {}
_choosing = threading.Lock()


class _Entry(Frozen):
    """`instructions`, which are in lines, and `tools` are left out while they stay the same."""

    instructions: list[str] | None = None
    tools: list[dict[str, Any]] | None = None
    force: str = ""
    shared_messages: NonNegativeInt = 0
    messages: list[dict[str, Any]] = Field(default_factory=list)
    answers: list[Answer] = Field(min_length=1)


class _File(Frozen):
    format: Literal[1]
    requests: list[_Entry]


class Tape:
    """The answers to each question: more than one if a session asked it again, as in a retry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.answers: dict[Question, list[Answer]] = {}
        self.asking: dict[Question, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Held while a question is with the provider."""
        self._writing = threading.Lock()
        self._is_written = False

    @staticmethod
    def to_record(path: Path) -> "Tape":
        """Models that name one file, as an agent's and its sub-agents' do, write one tape."""
        with _choosing:
            tape = _being_recorded.get(path)
            if tape is None or (tape._is_written and not path.exists()):
                tape = _being_recorded[path] = Tape(path)
            return tape

    @classmethod
    def read(cls, path: Path) -> Self:
        """The tape in a file. Raises `InvalidInputError`."""
        tape, question = cls(path), _NOTHING
        try:
            for entry in _File.model_validate(json.loads(path.read_bytes())).requests:
                question = _question(entry, question)
                tape.answers[question] = entry.answers
                for answer in entry.answers:
                    message_of(answer.parts)
        except (OSError, ValueError, RecursionError) as error:
            raise InvalidInputError(
                f"The recording {path} can't be read ({_brief(error)}). Mend it, or {RECORD_AGAIN}."
            ) from None
        return tape

    async def add(self, question: Question, answer: Answer) -> None:
        """Keep an answer, in the file too, since nothing says when the last one has come."""
        self.answers.setdefault(question, []).append(answer)
        try:
            await asyncio.to_thread(self._write)
        except OSError as error:
            self.answers[question].pop()
            raise InvalidInputError(
                f"The recording {self.path} can't be written ({_brief(error)}). Use another path."
            ) from None

    def _write(self) -> None:
        with self._writing:
            entries, above = [], _NOTHING
            # Sorted, so that the order in which parallel sessions ran leaves no trace.
            for question, answers in sorted(self.answers.copy().items()):
                if answers:
                    entries.append(_entry(question, above, answers))
                    above = question
            data = _File(format=1, requests=entries).model_dump(exclude_defaults=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
            draft.write_bytes(to_bytes(json.dumps(data, ensure_ascii=False, indent=2) + "\n"))
            draft.replace(self.path)
            self._is_written = True


def _entry(question: Question, above: Question, answers: list[Answer]) -> _Entry:
    shared = question.shared_with(above)
    has_new_instructions = question.instructions != above.instructions
    return _Entry(
        instructions=question.instructions.split("\n") if has_new_instructions else None,
        tools=list(map(json.loads, question.tools)) if question.tools != above.tools else None,
        force=question.force,
        shared_messages=shared,
        messages=list(map(json.loads, question.messages[shared:])),
        answers=answers,
    )


def _question(entry: _Entry, above: Question) -> Question:
    lines, tools, messages = redacted([entry.instructions, entry.tools, entry.messages])
    return Question(
        messages=(*above.messages[: entry.shared_messages], *map(comparable, messages)),
        instructions=above.instructions if lines is None else "\n".join(lines),
        tools=above.tools if tools is None else tuple(map(comparable, tools)),
        force=entry.force,
    )


def _brief(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the top'}: {first['msg']}"
    return getattr(error, "strerror", None) or str(error)
