"""Runs an async client on a background thread, and lets other threads call it and wait."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, TypeAlias, TypeVar

from helix_temporal import client
from helix_temporal.core.errors import InvalidInputError

T = TypeVar("T")

ClientOpener: TypeAlias = Callable[[], AbstractAsyncContextManager[client.Helix]]

EXIT_TIMEOUT = 5.0
CLOSED = "The client is closed. Use it inside its `with` block, or connect again."

_connected_pids: set[int] = set()
"""The ids of the processes that have connected. A forked child inherits the set."""


def was_forked() -> bool:
    """Whether this process was forked from one that had connected."""
    return bool(_connected_pids - {os.getpid()})


def refuse_if_forked() -> None:
    """Raise after such a fork. Temporal's runtime has process-wide locks, and could crash here."""
    if was_forked():
        raise InvalidInputError(
            "This process was forked after its parent had connected, which Temporal's runtime "
            "doesn't survive. Leave the client unused until after the fork."
        )


class Portal:
    """An event loop's thread with a connected async client. Making one waits for the connection."""

    def __init__(self, opener: ClientOpener) -> None:
        _connected_pids.add(os.getpid())
        self._lock = threading.Lock()
        self._calls: set[asyncio.Task[Any]] = set()
        self._opened: Future[client.Helix] = Future()
        self._ended: Future[None] = Future()
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        self._client_task = self._loop.create_task(self._keep_client_open(opener))
        # A daemon, since Python joins other threads before it runs the exit hook that ends this
        # one.
        self._thread = threading.Thread(target=self._run, name="helix-sync", daemon=True)
        self._thread.start()
        try:
            self.helix = self._opened.result()
        except BaseException:
            self._close_quietly()
            raise
        atexit.register(self._close_quietly)

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Wait for `function` to run on the loop. Ctrl-C cancels it."""
        self._check_caller()
        with self._lock:
            if self._is_closed:
                raise InvalidInputError(CLOSED)
            future = asyncio.run_coroutine_threadsafe(self._tracked(function), self._loop)
        try:
            # A signal that comes just before a thread blocks is handled only when it wakes.
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=1)
            return future.result()
        except CancelledError:
            raise InvalidInputError(CLOSED) from None
        finally:
            future.cancel()

    def iterate(self, items: AsyncIterator[T]) -> Generator[T, None, None]:
        """Iterate over `items`, one call at a time. The loop closes it once it is dropped."""
        with suppress(StopAsyncIteration):
            while True:
                yield self.call(items.__anext__)

    def close(self, timeout: float | None = None) -> None:
        """Cancel the calls in progress, and close the async client."""
        self._check_caller()
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._client_task.cancel)
        atexit.unregister(self._close_quietly)
        self._ended.result(timeout)

    def _close_quietly(self) -> None:
        """Close, ignoring errors: at exit, Python refuses new work for its thread pools."""
        with suppress(Exception, asyncio.CancelledError):
            self.close(EXIT_TIMEOUT)

    def _check_caller(self) -> None:
        refuse_if_forked()
        if threading.current_thread() is self._thread:
            raise InvalidInputError(
                "The sync client can't be called from its own event loop, which would then wait "
                "for itself. Call it from a plain `def` tool, or use the async client."
            )

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                try:
                    runner.get_loop().run_until_complete(self._client_task)
                finally:
                    with self._lock:
                        self._is_closed = True
        except BaseException as error:
            if not self._opened.done():
                self._opened.set_exception(error)
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def _keep_client_open(self, opener: ClientOpener) -> None:
        """Open the client and later close it, from one task, as the task groups in it require."""
        async with AsyncExitStack() as stack:
            self._opened.set_result(await stack.enter_async_context(opener()))
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def _tracked(self, function: Callable[[], Awaitable[T]]) -> T:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            return await function()
        finally:
            self._calls.discard(task)
