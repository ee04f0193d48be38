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
    """Read all of stdin, and drop its final newline."""
    limits = Settings.resolve().limits
    with _decoding_errors():  # Room for a message, its line end, and one character too many.
        text = read_text(_open_stdin(), limits.message_bytes + 2).removesuffix("\n")
    limits.check_size("The input", len(text))
    return text


def is_terminal() -> bool:
    """Whether stdin is a terminal."""
    return os.isatty(0)


class LineReader:
    """Reads stdin one line at a time, on demand. `prompt` is shown only on a terminal."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt
        self._lines = _terminal_lines(prompt) if is_terminal() else _piped_lines()
        self._reading: Future[str | None] | None = None
        self._is_dropped = False
        self.line_end = "\n" if is_terminal() else ""
        """Print this to move past the prompt of a cancelled read."""

    async def read(self) -> str:
        """The next line, or `EOFError`. If this is cancelled, that line goes to the next read."""
        if self._reading and is_terminal() and not self._reading.done():
            print(self._prompt, end=_partial_line(), flush=True)
        while True:
            self._reading = self._reading or _in_thread(lambda: next(self._lines, None))
            with _decoding_errors():
                line = await asyncio.wrap_future(self._reading)
            is_dropped, self._reading, self._is_dropped = self._is_dropped, None, False
            if line is None:
                raise EOFError
            if not is_dropped:
                return line
            print("That line was begun for an earlier prompt, so it is dropped.", flush=True)

    def discard_typeahead(self) -> None:
        """Discard what has been typed so far, so that it can't answer a prompt not yet shown."""
        if is_terminal():
            termios.tcflush(0, termios.TCIFLUSH)
            self._is_dropped = bool(self._reading and (self._reading.done() or _partial_line()))


@contextmanager
def read_lines(prompt: str) -> Iterator[LineReader]:
    """Yield a `LineReader`, and restore the terminal when the block ends."""
    with _line_editing():
        lines = LineReader(prompt)
        try:
            yield lines
        except asyncio.CancelledError:
            print(end=lines.line_end, flush=True)
            raise


def _partial_line() -> str:
    """What has been typed of the line that is being read."""
    readline = sys.modules.get("readline")
    return readline.get_line_buffer() if readline else ""


def _terminal_lines(prompt: str) -> Iterator[str]:
    try:
        while True:
            yield input(prompt)
    except EOFError:
        print()


def _piped_lines() -> Iterator[str]:
    # Read up to the default limit at least, so a lower one refuses a line but not the whole chat.
    limits = max(Settings.resolve().limits, InputLimits(), key=lambda each: each.message_bytes)
    line = io.StringIO()
    for chunk in text_chunks(_open_stdin()):
        for piece in io.StringIO(chunk):
            line.write(piece.removesuffix("\n"))
            limits.check_size("A line of the input", line.tell())
            if piece.endswith("\n"):
                yield line.getvalue()
                line = io.StringIO()
    if line.tell():
        yield line.getvalue()


def _open_stdin() -> io.FileIO:
    """Open stdin afresh. Python can't close `sys.stdin` at exit while a thread is reading it."""
    return io.FileIO(0, closefd=False)


@contextmanager
def _decoding_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InvalidInputError("The input is not UTF-8 text. Convert it first.") from None


@contextmanager
def _line_editing() -> Iterator[None]:
    """Give `input` history and cursor keys, and restore the echo if a read is left unfinished."""
    if not is_terminal():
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
    """Call `read` in a daemon thread, since it can't be cancelled and must not block the exit."""
    future: Future[str | None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(read())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="helix-stdin", daemon=True).start()
    return future
