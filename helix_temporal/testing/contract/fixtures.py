"""The contract's fixtures: connections to the database under test, closed when each test ends."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeAlias

import pytest
import pytest_asyncio

from helix_temporal.stores import Backend, SessionStore

NewBackend: TypeAlias = Callable[[], Backend]
Connect: TypeAlias = Callable[[], Awaitable[SessionStore]]

RIVALS = 4
"""How many connections take part in a race."""


@pytest.mark.asyncio
class Fixtures:
    """The fixtures that every part of the contract inherits."""

    @pytest.fixture
    def new_backend(self) -> NewBackend:
        """A factory of unopened backends for one database, which is empty when the test starts."""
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

    @pytest_asyncio.fixture
    async def rivals(self, connect: Connect) -> list[SessionStore]:
        """Stores that opened the empty database at once, as the workers of a first deploy do."""
        return await asyncio.gather(*(connect() for _ in range(RIVALS)))

    @pytest.fixture
    def backend(self, store: SessionStore) -> Backend:
        """The backend under `store`."""
        return store.transactor.backend
