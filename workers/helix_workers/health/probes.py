"""A worker's HTTP port: whether it is alive, whether it is ready, and its metrics."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from helix_workers.asgi_server import listening
from helix_workers.health.lease import in_background
from helix_workers.health.metrics import Metrics
from helix_workers.health.readiness import OK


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

    async with listening(app, host, port) as url, in_background(metrics.run()):
        yield url
