"""Prints a command's result, as text or as JSON."""

from collections.abc import Mapping
from datetime import datetime
from json import dumps

from pydantic import BaseModel

from helix_workers.cli.output.terminal import standard_terminal


def report(json: bool, data: Mapping[str, object], words: str) -> None:
    """Print `data` as JSON if `json` is set, and otherwise `words`. `data` may hold models."""
    terminal = standard_terminal()
    terminal.write(dumps(data, default=_to_json_value) if json else words)
    terminal.end_line()


def note(text: str) -> None:
    """Print a line on stderr."""
    standard_terminal().note(text)


def local_time(moment: datetime) -> str:
    """Format `moment` in the local time zone."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _to_json_value(value: BaseModel | datetime) -> object:
    # Not pydantic's own JSON, which refuses a string with half a surrogate pair.
    return value.isoformat() if isinstance(value, datetime) else value.model_dump()
