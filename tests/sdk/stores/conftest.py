"""Stores that close when their test ends."""

from contextlib import AsyncExitStack

import pytest

from helix_temporal.stores import SessionStore, backend_for


@pytest.fixture
async def opened():
    """Opens a store at a URL."""
    async with AsyncExitStack() as stack:
        yield lambda url: stack.enter_async_context(SessionStore(backend_for(url)))
