"""Real servers on loopback, over a worker in this process."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import httpx2
import pytest
import uvicorn

from helix_workers import Timing, local
from helix_workers.server import create_app
from tests.support.waiting import eventually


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
        url = await stack.enter_async_context(_listening(app))
        return await stack.enter_async_context(
            httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False)
        )

    return site


@asynccontextmanager
async def _listening(app):
    config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            await task
