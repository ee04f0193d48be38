"""Real servers on loopback, over a worker in this process."""

from contextlib import AsyncExitStack

import httpx2
import pytest

from helix_workers import Timing, local
from helix_workers.listening import listening
from helix_workers.server import create_app


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def services(temporal_address, sqlite_url):
    return {"temporal": temporal_address, "store": sqlite_url}


@pytest.fixture
def serve(services, stack):
    """Serve agents, and give the SDK's client."""
    return lambda *agents: stack.enter_async_context(
        local(agents, timing=Timing(grace=0), **services)
    )


@pytest.fixture
def site(stack):
    """Serve an ASGI app, or make one for a client. Gives an HTTP client with its `base_url`."""

    async def site(helix, **options):
        app = helix if callable(helix) else create_app(helix, **options)
        url = await stack.enter_async_context(listening(app, "127.0.0.1", 0, grace=1))
        return await stack.enter_async_context(
            httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False)
        )

    return site
