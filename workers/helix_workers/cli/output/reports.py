"""How a `helix sessions` command says what it found or did: in words, or as JSON."""

from collections.abc import Mapping
from datetime import datetime
from json import dumps

from pydantic import BaseModel

from helix_workers.cli.output.terminal import standard_terminal


def report(json: bool, data: Mapping[str, object], words: str) -> None:
    """Write one or the other to stdout. `data` may hold models and times."""
    terminal = standard_terminal()
    terminal.write(dumps(data, default=_plain) if json else words)
    terminal.end_line()


def note(text: str) -> None:
    """Say something on stderr."""
    standard_terminal().note(text)


def when(moment: datetime) -> str:
    """In local time."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _plain(value: BaseModel | datetime) -> object:
    # Not pydantic's own JSON, which refuses a string with half a surrogate pair.
    return value.isoformat() if isinstance(value, datetime) else value.model_dump()
