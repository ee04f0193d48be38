"""Runs a command's coroutine, so that SIGINT and SIGTERM unwind it in good order."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")

_catchers: list[asyncio.Event] = []


class SignalledError(Exception):
    """A signal stopped the command, which has cleaned up."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(received.name)
        self.signal = received


def status_of(received: signal.Signals) -> int:
    """The exit status by which shells know a signal."""
    return 128 + received


@contextmanager
def catching_ctrl_c() -> Iterator[asyncio.Event]:
    """Within the block, the first SIGINT sets this event and leaves the command running."""
    _catchers.append(pressed := asyncio.Event())
    try:
        yield pressed
    finally:
        _catchers.remove(pressed)


def until_signalled(work: Coroutine[Any, Any, T], *, must_clean_up: bool = False) -> T:
    """The first signal cancels `work`. A second exits at once, unless it `must_clean_up`."""
    received: list[signal.Signals] = []

    def stop(task: asyncio.Task[T], number: signal.Signals) -> None:
        if number is signal.SIGINT and _catchers and not _catchers[-1].is_set():
            _catchers[-1].set()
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


def blocking(command: Callable[..., object]) -> Callable[..., object]:
    """Wrap a command so that, if it is `async`, it runs under `until_signalled`."""

    @wraps(command)
    def run(*args: object, **kwargs: object) -> object:
        result = command(*args, **kwargs)
        return until_signalled(result) if asyncio.iscoroutine(result) else result

    return run
