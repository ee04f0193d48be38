"""Checks the Worker, and whether its calls get through to Python's workers, for `helix doctor`."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from helix_temporal.config.settings import Settings
from helix_temporal.engine.cloudflare.connection import worker_url
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_temporal.stores import SessionStore
from helix_temporal.stores.backends.health_checks import Finding


async def check_worker(settings: Settings, store_url: str) -> Finding:
    """Raises if the Worker doesn't answer, or refuses the token."""
    async with aclosing(CloudflareEngine(worker_url(settings, store_url))) as engine:
        driver = await engine.driver()
        return Finding("cloudflare", "ok", f"{engine.client.address}, with the {driver} driver")


async def check_callbacks(
    settings: Settings, store_url: str, store: SessionStore
) -> AsyncIterator[Finding]:
    """Warn of each task queue that has a live worker, while its workflows find none."""
    versions = (await store.deployments.load(settings.app)).versions
    queues = {route.task_queue for version in versions for route in version.routes.values()}
    async with aclosing(CloudflareEngine(worker_url(settings, store_url))) as engine:
        for queue in sorted(queues):
            if await store.leases.is_served(queue) and (waiting := await engine.backlog(queue)):
                problem = f"{queue} has live workers, but {waiting} of its workflows reach none."
                advice = "Check that Cloudflare can reach each one's HELIX_CLOUDFLARE_CALLBACK."
                yield Finding("callbacks", "warning", f"{problem} {advice}")
