"""Finds out whether a worker can take work just now."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.service import RPCError

from helix_temporal import HelixError
from helix_workers.temporal.worker import Worker

OK = "ok"
CHECK_TIMEOUT = 2.0


class Readiness:
    """Its answers are single words, since whoever can reach the port may read them."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._otherwise = "starting"

    @contextmanager
    def polling(self, worker: Worker) -> Iterator[None]:
        """`worker` polls for the length of the block, and is stopping after it."""
        self._worker = worker
        try:
            yield
        finally:
            self._worker, self._otherwise = None, "stopping"

    async def checks(self) -> dict[str, str]:
        """The state of the worker and, while it polls, of each service."""
        if not (worker := self._worker):
            return {"worker": self._otherwise}
        store, temporal = await asyncio.gather(
            _reach(worker.store.deployments.load(worker.app)),
            _reach(worker.temporal.workflow_service.get_system_info(GetSystemInfoRequest())),
        )
        state = OK if self._worker else self._otherwise
        return {"worker": state, "store": store, "temporal": temporal}


async def _reach(request: Awaitable[object]) -> str:
    try:
        await asyncio.wait_for(request, CHECK_TIMEOUT)
    except (HelixError, RPCError, TimeoutError):
        return "unreachable"
    return OK
