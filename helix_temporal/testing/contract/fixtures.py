"""Connections to the database under test, each closed when its test ends."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeAlias

import pytest
import pytest_asyncio

from helix_temporal.stores import Backend, SessionStore

NewBackend: TypeAlias = Callable[[], Backend]
Connect: TypeAlias = Callable[[], Awaitable[SessionStore]]


@pytest.mark.asyncio
class Fixtures:
    """What every topic builds on."""

    @pytest.fixture
    def new_backend(self) -> NewBackend:
        """Makes new, unopened backends onto one database, which is empty when the test starts."""
        raise NotImplementedError("Override the fixture new_backend.")

    @pytest_asyncio.fixture
    async def connect(self, new_backend: NewBackend) -> AsyncIterator[Connect]:
        """Opens a store that shares only the database with the others, as another process would."""
        async with AsyncExitStack() as opened:
            yield lambda: opened.enter_async_context(SessionStore(new_backend()))

    @pytest_asyncio.fixture
    async def store(self, connect: Connect) -> SessionStore:
        """An open store."""
        return await connect()

    @pytest.fixture
    def backend(self, store: SessionStore) -> Backend:
        """The backend under `store`."""
        return store.transactor.backend
