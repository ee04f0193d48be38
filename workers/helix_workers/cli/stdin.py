"""Reads what the user types or pipes in."""

import asyncio
import codecs
import io
import os
import termios
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from helix_temporal.core.errors import InvalidInputError


def read_all() -> str:
    """All of stdin, without its last line end."""
    with _reading():
        return _text().read().removesuffix("\n")


def is_typed() -> bool:
    """Whether a person is at the keyboard."""
    return os.isatty(0)


async def read_lines(prompt: str) -> AsyncGenerator[str]:
    """The lines of stdin, each read when it is asked for. Only a terminal shows `prompt`."""
    with _reading(), _line_editing():
        lines = _typed(prompt) if is_typed() else _piped()
        while (line := await _in_thread(lambda: next(lines, None))) is not None:
            yield line


def _typed(prompt: str) -> Iterator[str]:
    try:
        while True:
            yield input(prompt)
    except EOFError:
        print()


def _piped() -> Iterator[str]:
    for line in _text():
        yield line.removesuffix("\n")


def _text() -> io.TextIOWrapper:
    """Not `sys.stdin`, which Python can't close at exit while a thread is reading it."""
    data = io.BufferedReader(io.FileIO(0, closefd=False))
    is_utf16 = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(data, "utf-16" if is_utf16 else "utf-8-sig")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InvalidInputError("The input is not UTF-8 text. Convert it first.") from None


@contextmanager
def _line_editing() -> Iterator[None]:
    """Give `input` history and cursor keys. Left in mid-line, it would leave the echo off."""
    if not is_typed():
        yield
        return
    with suppress(ImportError):
        import readline  # noqa: F401
    modes = termios.tcgetattr(0)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)


async def _in_thread(read: Callable[[], str | None]) -> str | None:
    """A read can't be cancelled, so it gets a thread that the exit doesn't wait for."""
    future: Future[str | None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(read())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="helix-stdin", daemon=True).start()
    return await asyncio.wrap_future(future)
