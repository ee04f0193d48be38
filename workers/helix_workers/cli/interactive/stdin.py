"""Reads what the user types or pipes in."""

import asyncio
import io
import os
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from helix_temporal.config.settings import Settings
from helix_temporal.config.text_files import read_text, text_chunks
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits


def read_all() -> str:
    """All of stdin, without its last line end."""
    limits = Settings.resolve().limits
    with _reading():  # Room for a message, its line end, and one character too many.
        text = read_text(_stdin(), limits.message_bytes + 2).removesuffix("\n")
    limits.check_size("The input", len(text))
    return text


def is_typed() -> bool:
    """Whether a person is at the keyboard."""
    return os.isatty(0)


class Lines:
    """The lines of stdin, each read when it is asked for. Only a terminal shows `prompt`."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt
        self._lines = _typed(prompt) if is_typed() else _piped()
        self._reading: Future[str | None] | None = None
        self._is_dropped = False
        self.line_end = "\n" if is_typed() else ""
        """Takes the cursor off the line of a read that was cancelled."""

    async def read(self) -> str:
        """The next line, or `EOFError`. If this is cancelled, that line goes to the next read."""
        if self._reading and is_typed() and not self._reading.done():
            print(self._prompt, end=_begun(), flush=True)
        while True:
            self._reading = self._reading or _in_thread(lambda: next(self._lines, None))
            with _reading():
                line = await asyncio.wrap_future(self._reading)
            is_dropped, self._reading, self._is_dropped = self._is_dropped, None, False
            if line is None:
                raise EOFError
            if not is_dropped:
                return line
            print("That line was begun for an earlier prompt, so it is dropped.", flush=True)

    def drop_typed(self) -> None:
        """What was typed so far is not for the next prompt, which its writer hasn't seen."""
        if is_typed():
            termios.tcflush(0, termios.TCIFLUSH)
            self._is_dropped = bool(self._reading and (self._reading.done() or _begun()))


@contextmanager
def read_lines(prompt: str) -> Iterator[Lines]:
    """Read lines for the length of the block."""
    with _line_editing():
        lines = Lines(prompt)
        try:
            yield lines
        except asyncio.CancelledError:
            print(end=lines.line_end, flush=True)
            raise


def _begun() -> str:
    """What has been typed of the line that is being read."""
    readline = sys.modules.get("readline")
    return readline.get_line_buffer() if readline else ""


def _typed(prompt: str) -> Iterator[str]:
    try:
        while True:
            yield input(prompt)
    except EOFError:
        print()


def _piped() -> Iterator[str]:
    # A line that is read to its end is refused as any message is, and the next one follows.
    limits = max(Settings.resolve().limits, InputLimits(), key=lambda each: each.message_bytes)
    line = io.StringIO()
    for chunk in text_chunks(_stdin()):
        for piece in io.StringIO(chunk):
            line.write(piece.removesuffix("\n"))
            limits.check_size("A line of the input", line.tell())
            if piece.endswith("\n"):
                yield line.getvalue()
                line = io.StringIO()
    if line.tell():
        yield line.getvalue()


def _stdin() -> io.FileIO:
    """Not `sys.stdin`, which Python can't close at exit while a thread is reading it."""
    return io.FileIO(0, closefd=False)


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


def _in_thread(read: Callable[[], str | None]) -> Future[str | None]:
    """A read can't be cancelled, so it gets a thread that the exit doesn't wait for."""
    future: Future[str | None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(read())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="helix-stdin", daemon=True).start()
    return future
