"""Finds the Worker that drives an app's workflows, and opens a client of it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from helix_temporal.config.settings import Settings
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.engine.cloudflare.engine import CloudflareEngine
from helix_temporal.engine.options import ConnectOptions
from helix_temporal.stores import SessionStore
from helix_temporal.stores.connection import settings_of


def worker_url(settings: Settings, store_url: str | None) -> str:
    """The URL in the settings, or else that of a store on Cloudflare."""
    if settings.cloudflare:
        return settings.cloudflare
    if store_url and store_url.startswith(("d1+", "do+")):
        return store_url
    raise InvalidInputError(
        "The engine 'cloudflare' needs the URL of Helix's Worker. Set HELIX_CLOUDFLARE to it, or "
        "use a store there, whose URL begins with d1+https:// or do+https://."
    )


@asynccontextmanager
async def open_engine(
    options: ConnectOptions, store: SessionStore
) -> AsyncIterator[CloudflareEngine]:
    """The engine, for the length of the block. Raises if the Worker is down, or refuses."""
    async with aclosing(CloudflareEngine(worker_url(settings_of(options), store.url))) as engine:
        await engine.driver()
        yield engine
