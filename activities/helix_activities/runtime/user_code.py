"""Runs an application's own code, so that nothing it does can stall or bring down the worker."""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from helix_temporal.core.redaction import redact
from helix_temporal.maybe_await import maybe_await

logger = logging.getLogger("helix.worker")


@dataclass(frozen=True)
class Raised:
    """What the code raised, which may be `SystemExit` or a `CancelledError` of its own."""

    error: BaseException


async def run_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any | Raised:
    """Give the function's value, or `Raised`. A plain function runs in a thread."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        return await maybe_await(await _in_thread(lambda: function(*args, **kwargs)))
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


async def _in_thread(work: Callable[[], Any]) -> Any:
    """Run `work` in a new daemon thread. Threads can't be stopped, so a pool could fill up."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_result(Raised(error))

    threading.Thread(target=run, name="helix-tool", daemon=True).start()
    return await asyncio.wrap_future(future)
