"""Runs a command's coroutine, and cancels it cleanly on SIGINT or SIGTERM."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")
Command = Callable[..., object]

_ctrl_c_events: list[asyncio.Event] = []


class SignalledError(Exception):
    """A signal stopped the command, which has cleaned up."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(received.name)
        self.signal = received


def status_of(received: signal.Signals) -> int:
    """The shell's conventional exit status for a process that a signal ended."""
    return 128 + received


@contextmanager
def catch_ctrl_c() -> Iterator[asyncio.Event]:
    """Within the block, the first SIGINT sets the yielded event and cancels nothing."""
    _ctrl_c_events.append(pressed := asyncio.Event())
    try:
        yield pressed
    finally:
        _ctrl_c_events.remove(pressed)


def until_signalled(work: Coroutine[Any, Any, T], *, must_clean_up: bool = False) -> T:
    """Run `work`. A signal cancels it, and a second exits at once unless `must_clean_up` is set."""
    received: list[signal.Signals] = []

    def stop(task: asyncio.Task[T], number: signal.Signals) -> None:
        if number is signal.SIGINT and _ctrl_c_events and not _ctrl_c_events[-1].is_set():
            _ctrl_c_events[-1].set()
            return
        received.append(number)
        if len(received) == 1:
            task.cancel()
        elif not must_clean_up:
            os._exit(status_of(number))

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, task, number)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            if not received:
                raise
            raise SignalledError(received[0]) from None


def blocking(command: Command) -> Command:
    """Wrap a command so that, if it is `async`, it runs under `until_signalled`."""

    @wraps(command)
    def run(*args: object, **kwargs: object) -> object:
        result = command(*args, **kwargs)
        return until_signalled(result) if asyncio.iscoroutine(result) else result

    return run
