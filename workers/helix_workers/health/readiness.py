"""Finds out whether a worker can take work just now."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from helix_temporal import SessionStore
from helix_temporal.core.errors import HelixError

OK = "ok"
CHECK_TIMEOUT = 2.0


class NotReadyError(Exception):
    """A service answers, but is of no use. The message is its state, in one word."""


@dataclass
class Readiness:
    """Reports states as single words, never errors: anyone who reaches the port can read them."""

    worker: str = "starting"
    """Then `ok` while it polls, and then `stopping`."""
    services: dict[str, Callable[[], Awaitable[object]]] = field(default_factory=dict)
    """By name, a request to each service that the worker needs. It may raise `NotReadyError`."""

    async def checks(self) -> dict[str, str]:
        """The state of the worker and, while it polls, of each service."""
        services = self.services if self.worker == OK else {}
        states = await asyncio.gather(*(_reach(request()) for request in services.values()))
        return {"worker": self.worker, **dict(zip(services, states, strict=True))}


async def check_store(store: SessionStore, app: str) -> None:
    """Raise unless the store answers a read, and is taking this process's writes."""
    await store.deployments.load(app)
    if store.write_health.error:
        raise NotReadyError("unwritable")


async def _reach(request: Awaitable[object]) -> str:
    try:
        await asyncio.wait_for(request, CHECK_TIMEOUT)
    except NotReadyError as state:
        return str(state)
    except (HelixError, ConnectionError, TimeoutError):
        return "unreachable"
    return OK
