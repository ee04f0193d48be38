"""How a `helix sessions` command says what it found or did: in words, or as JSON."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from json import dumps

from pydantic import BaseModel

from helix_workers.cli.terminal import Terminal, visible


def report(json: bool, data: Mapping[str, object], words: str) -> None:
    """Write one or the other to stdout. `data` may hold models and times."""
    terminal = Terminal(sys.stdout, sys.stderr)
    terminal.write(dumps(data, default=_plain) if json else words)
    terminal.end_line()


def note(text: str) -> None:
    """Say something on stderr."""
    Terminal(sys.stdout, sys.stderr).note(text)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Columns in which no cell is cut, so that ids can be copied. With no rows it is empty."""
    lines = [[visible(str(cell)) for cell in row] for row in ([headings, *rows] if rows else [])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def when(moment: datetime) -> str:
    """In local time."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _plain(value: BaseModel | datetime) -> object:
    # Not pydantic's own JSON, which refuses a string with half a surrogate pair.
    return value.isoformat() if isinstance(value, datetime) else value.model_dump()
