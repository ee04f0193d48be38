"""Writes to the terminal, and keeps untrusted text from acting as markup or control codes."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.text import Text

from helix_temporal import Failure
from helix_temporal.core.serialization import well_formed

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape the control characters in `text`, except tabs and newlines."""
    text = well_formed(text).replace("\r", "")
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def visible(line: str) -> str:
    """Escape, as JSON does, every character that is invisible, breaks a line or reorders text."""
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in line)


def as_json(data: object) -> str:
    """Indented JSON, with invisible characters escaped."""
    return "\n".join(map(visible, json.dumps(data, ensure_ascii=False, indent=2).split("\n")))


def counted(number: int, noun: str) -> str:
    """`number` and `noun`, in the plural unless there is one."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def one_line(text: str, limit: int | None = None) -> str:
    """`text` on one line, of at most `limit` characters."""
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Align `rows` in columns, cutting no cell so that ids can be copied. Empty without rows."""
    lines = [[visible(str(cell)) for cell in row] for row in ([headings, *rows] if rows else [])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Terminal:
    """Two streams: `out` for a command's answer, and `notes` for progress, warnings and errors."""

    def __init__(self, out: TextIO, notes: TextIO) -> None:
        self._out = out
        self._notes = notes
        self._console = Console(file=notes, soft_wrap=True)
        self._share_a_screen = out is notes or (out.isatty() and notes.isatty())
        self._line_is_open = False

    def notes_only(self) -> "Terminal":
        """A terminal that writes even its answers to the notes stream."""
        return Terminal(self._notes, self._notes)

    def write(self, text: str) -> None:
        """Write part of the answer, with no newline added."""
        if text := printable(text):
            self._out.write(_encodable(text, self._out))
            self._out.flush()
            self._line_is_open = not text.endswith("\n")

    def end_line(self) -> None:
        """End the answer's line, if one has begun."""
        if self._line_is_open:
            self.write("\n")

    def note(self, text: str, style: str = "dim") -> None:
        """Print a line on the notes stream."""
        if self._share_a_screen:
            self.end_line()
        self._console.print(Text(_encodable(printable(text), self._notes), style))

    def warn(self, text: str) -> None:
        """Print a note in yellow."""
        self.note(text, "yellow")

    def error(self, failure: Failure) -> None:
        """Report a failure in one line, with its code."""
        self.note(f"error: {one_line(failure.message)} ({failure.code})", "red")


def standard_terminal() -> Terminal:
    """A terminal with answers on stdout and notes on stderr."""
    return Terminal(sys.stdout, sys.stderr)


@contextmanager
def reserve_stdout() -> Iterator[Terminal]:
    """Yield the only terminal that reaches stdout. All other output now goes to stderr."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding) as out:
        os.dup2(2, 1)
        sys.stdout = os.fdopen(1, "w", 1, out.encoding, "replace", closefd=False)
        yield Terminal(out, sys.stderr)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)
