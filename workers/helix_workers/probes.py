"""A worker's HTTP port: whether it is alive, whether it is ready, and its metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from helix_temporal.core.errors import InvalidInputError
from helix_workers.metrics import Metrics
from helix_workers.presence import in_background
from helix_workers.readiness import OK


@asynccontextmanager
async def serving_probes(
    host: str, port: int, checks: Callable[[], Awaitable[dict[str, str]]], metrics: Metrics
) -> AsyncIterator[str]:
    """Answer for the length of the block, and give the URL. Port 0 is any free one."""
    app = FastAPI(openapi_url=None)

    # These run on the worker's own event loop, so one that is stuck gives no answer.
    @app.get("/healthz")
    async def healthz() -> Response:
        return JSONResponse({"alive": True})

    @app.get("/readyz")
    async def readyz() -> Response:
        found = await checks()
        is_ready = all(state == OK for state in found.values())
        return JSONResponse({"ready": is_ready, **found}, 200 if is_ready else 503)

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    config = uvicorn.Config(
        app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=3
    )
    server = _Server(config)
    with _listen(host, port) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with in_background(metrics.run()):
                yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"Can't listen on port {port} of {host}. Check --host and --port. {error.strerror}"
        ) from None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the worker's: the probes must answer for as long as it takes to stop."""
        yield
