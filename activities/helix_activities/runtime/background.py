"""Tasks that outlive the activity which started them."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Hashable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def clean_up(work: Coroutine[Any, Any, object], seconds: float) -> None:
    """Give `work` so long, on the way out of a task that is cancelled. Its errors are dropped.

    It outlasts further cancellations: both the engine and the worker cancel an activity at a stop.
    """
    task = asyncio.create_task(asyncio.wait_for(work, seconds))
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    if not task.cancelled():
        task.exception()


class BackgroundTasks:
    """A worker's tasks by key. They go on until they end, or until the worker stops."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}

    @property
    def running(self) -> Collection[asyncio.Task[Any]]:
        """The tasks that have yet to end."""
        return self._tasks.values()

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """The task that is running under `key`, or else a new one for `work`."""
        task = self._tasks.get(key)
        if task is None or task.done():
            task = self._tasks[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._forget(key, done))
        return task

    async def close(self, grace: float) -> None:
        """Wait `grace` seconds for the tasks, and then cancel them."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace)
        while tasks := list(self._tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _forget(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # Nobody may be left to wait for it.
