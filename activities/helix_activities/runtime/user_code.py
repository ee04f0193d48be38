"""Runs an application's own code, so that nothing it does can stall or bring down the worker."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from helix_temporal.core.redaction import redact
from helix_temporal.maybe_await import maybe_await

logger = logging.getLogger("helix.worker")


@dataclass(frozen=True)
class Raised:
    """What the code raised, which may be `SystemExit` or a `CancelledError` of its own."""

    error: BaseException


_running: WeakKeyDictionary[asyncio.Task[Any], str] = WeakKeyDictionary()


@contextmanager
def running(what: str) -> Iterator[None]:
    """Note that this task runs `what` in the block, in case that blocks the event loop."""
    task = asyncio.current_task()
    assert task
    _running[task] = what
    try:
        yield
    finally:
        del _running[task]


def running_on(loop: asyncio.AbstractEventLoop) -> str | None:
    """What was noted of the task that `loop` is executing now. Any thread may ask."""
    task = asyncio.current_task(loop)
    return _running.get(task) if task else None


async def run_user_code(function: Callable[..., Any], /, *args: Any) -> Any | Raised:
    """Give the function's value, or `Raised`. A plain function runs in a thread."""
    return await call_user_code(partial(function, *args), Future())


async def call_user_code(call: Callable[[], Any], returned: Future[Any]) -> Any | Raised:
    """`run_user_code`. A thread can't be cancelled, so it also leaves its outcome in `returned`."""
    try:
        if inspect.iscoroutinefunction(call):
            return await call()
        return await maybe_await(await _in_thread(call, returned))
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return Raised(error)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Raised(error)


def log_traceback(what: str, error: BaseException) -> None:
    """Log an exception from an application's code or ours, without the passwords in it."""
    logger.warning("%s:\n%s", what, redact("".join(traceback.format_exception(error))).rstrip())


async def _in_thread(work: Callable[[], Any], future: Future[Any]) -> Any:
    """Run `work` in a new daemon thread. Threads can't be stopped, so a pool could fill up."""
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_result(Raised(error))

    threading.Thread(target=run, name="helix-tool", daemon=True).start()
    return await asyncio.wrap_future(future)
