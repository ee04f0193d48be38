"""Finds out whether a worker can take work just now."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from helix_temporal.core.errors import HelixError

OK = "ok"
CHECK_TIMEOUT = 2.0


@dataclass
class Readiness:
    """Reports states as single words, never errors: anyone who reaches the port can read them."""

    worker: str = "starting"
    """Then `ok` while it polls, and then `stopping`."""
    services: dict[str, Callable[[], Awaitable[object]]] = field(default_factory=dict)
    """By name, a request to each service that the worker needs."""

    async def checks(self) -> dict[str, str]:
        """The state of the worker and, while it polls, of each service."""
        services = self.services if self.worker == OK else {}
        states = await asyncio.gather(*(_reach(request()) for request in services.values()))
        return {"worker": self.worker, **dict(zip(services, states, strict=True))}


async def _reach(request: Awaitable[object]) -> str:
    try:
        await asyncio.wait_for(request, CHECK_TIMEOUT)
    except (HelixError, ConnectionError, TimeoutError):
        return "unreachable"
    return OK
