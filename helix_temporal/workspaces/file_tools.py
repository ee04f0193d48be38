"""Tools that read and change a workspace's files, and can't leave its folder.

All are idempotent: a second attempt starts from the files that the first one started from.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated

import webencodings
from pydantic import Field

from helix_temporal.definitions.tool_context import ToolContext
from helix_temporal.definitions.tools import tool

MAX_OUTPUT = 30_000
MAX_LINE = 2_000
MAX_MATCH = 300
SNIFFED_BYTES = 8192

Positive = Annotated[int, Field(ge=1, le=2**31)]
NonEmpty = Annotated[str, Field(min_length=1)]


@tool(idempotent=True)
def read_file(
    ctx: ToolContext[None], path: str, start: Positive = 1, lines: Positive = 2000
) -> str:
    """Read a text file.

    Args:
        path: Relative to the workspace.
        start: The first line to read, counted from 1.
        lines: The most lines to read.
    """
    shown: list[str] = []
    room = MAX_OUTPUT
    with _resolve(ctx, path) as file:
        if not _encoding(file):
            raise ValueError(f"{path!r} is not a text file.")
        for line in islice(_lines(file), start - 1, None):
            line = line if len(line) <= MAX_LINE else f"{_cut(line, MAX_LINE)}\n"
            room -= len(line)
            if room < 0 or len(shown) == lines:
                return f"{''.join(shown)}[There is more. Read on with start={start + len(shown)}.]"
            shown.append(line)
    return "".join(shown) or f"[The file has no line {start}.]"


@tool(idempotent=True)
def write_file(ctx: ToolContext[None], path: str, content: str) -> str:
    """Create or replace a file, and create the folders above it.

    Args:
        path: Relative to the workspace.
        content: All of the file's text.
    """
    with _resolve(ctx, path) as file:
        file.parent.mkdir(parents=True, exist_ok=True)
        return f"Wrote {file.write_bytes(content.encode()):,} bytes."


@tool(idempotent=True)
def edit_file(
    ctx: ToolContext[None], path: str, old: NonEmpty, new: str, replace_all: bool = False
) -> str:
    """Replace a piece of a file's text.

    Args:
        path: Relative to the workspace.
        old: The exact text to replace. It must occur once, unless replace_all is set.
        new: What to put in its place.
        replace_all: Replace every occurrence.
    """
    with _resolve(ctx, path) as file:
        encoding = _encoding(file) or "utf-8"
        text = file.read_bytes().decode(encoding, "surrogateescape")  # Keeps any invalid bytes.
        count = text.count(old)
        if count == 0:
            raise ValueError(f"{path!r} doesn't have that text. Read it, and quote it exactly.")
        if count > 1 and not replace_all:
            raise ValueError(f"{path!r} has that text {count} times. Quote more, or replace_all.")
        _check_growth(count * (len(new) - len(old)))
        file.write_bytes(text.replace(old, new).encode(encoding, "surrogateescape"))
    return f"Replaced {count} occurrence{'s' * (count > 1)}."


@tool(idempotent=True)
def list_files(ctx: ToolContext[None], path: str = ".", glob: str = "*") -> str:
    """List all that is in a folder, nearest first. Folders end in "/".

    Args:
        path: The folder, relative to the workspace.
        glob: Only paths or names that fit this, such as "*.py".
    """

    def label(found: Path) -> str:
        name = found.relative_to(ctx.workspace)
        if found.is_symlink():
            return f"{name} -> {found.readlink()}"
        return f"{name}/" if found.is_dir() else str(name)

    with _resolve(ctx, path) as top:
        return _bounded(map(label, _walk(ctx, top, glob))) or "[Nothing is there.]"


@tool(idempotent=True)
def search_files(
    ctx: ToolContext[None],
    text: NonEmpty,
    path: str = ".",
    glob: str = "*",
    ignore_case: bool = False,
) -> str:
    """Find the lines that contain some text, as "path:line number:line".

    Args:
        text: Plain text, not a regular expression.
        path: The file or folder to search, relative to the workspace.
        glob: Only paths or names that fit this, such as "*.py".
        ignore_case: Take upper and lower case as the same.
    """
    # A regular expression that backtracks would hold the GIL, and so stall the whole worker.
    fold = str.casefold if ignore_case else str
    needle = fold(text)
    with _resolve(ctx, path) as top:
        matches = (
            f"{file.relative_to(ctx.workspace)}:{number}:{_cut(line.rstrip(), MAX_MATCH)}"
            for file in _walk(ctx, top, glob)
            if not file.is_symlink() and file.is_file() and _encoding(file)
            for number, line in enumerate(_lines(file), 1)
            if needle in fold(line)
        )
        return _bounded(matches) or "[No line has that text.]"


FILE_TOOLS = (read_file, write_file, edit_file, list_files, search_files)


@contextmanager
def _resolve(ctx: ToolContext[None], path: str) -> Iterator[Path]:
    """Resolve `path` inside the workspace. OS errors then show it, and not the worker's path."""
    place, given = ctx.workspace, Path(path)
    if given.anchor or ".." in given.parts:
        raise ValueError(f"{path!r} must be relative to the workspace, and without '..'.")
    try:
        for part in given.parts:
            place /= part
            if place.is_symlink():
                raise ValueError(f"{part!r} is a link to {place.readlink()}, and isn't followed.")
        yield place
    except OSError as error:
        raise type(error)(f"{path!r}: {error.strerror}.") from None


def _walk(ctx: ToolContext[None], top: Path, glob: str) -> Iterator[Path]:
    level = [top] if top.is_file() else sorted(top.iterdir())
    while level:
        for path in level:
            relative = os.fspath(path.relative_to(ctx.workspace))
            if fnmatchcase(relative, glob) or fnmatchcase(path.name, glob.removeprefix("**/")):
                yield path
        folders = (path for path in level if not path.is_symlink() and path.is_dir())
        level = [child for folder in folders for child in sorted(folder.iterdir())]


def _check_growth(size: int) -> None:
    """Refuse an edit past the workspace's limit, before `replace_all` builds it in memory."""
    from helix_temporal.config.settings import Settings  # Slow to import, and only edits need it.

    Settings.resolve().limits.check_workspace(1, size)


def _encoding(file: Path) -> str | None:
    """UTF-8, or the encoding that the file's BOM names. `None` for a binary file."""
    with file.open("rb") as stream:
        text, encoding = webencodings.decode(stream.read(SNIFFED_BYTES), "utf-8")
    return None if "\0" in text else encoding.name


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding=_encoding(file), errors="replace", newline="\n") as stream:
        yield from stream


def _cut(line: str, length: int) -> str:
    return line if len(line) <= length else f"{line[:length]}[{len(line) - length:,} more]"


def _bounded(lines: Iterable[str]) -> str:
    shown, room = [], MAX_OUTPUT
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            shown.append("[There is more. Narrow it down with path or glob.]")
            break
        shown.append(line)
    return "\n".join(shown)
