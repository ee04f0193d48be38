"""Each test gets a real Temporal server, an empty store of each kind, and workers on demand."""

from contextlib import AsyncExitStack

import pytest

from helix_temporal import connect
from helix_workers import Timing, local
from tests.support.apps.effects import Effects
from tests.support.fleet import Fleet
from tests.support.wire import ANTHROPIC, Wire


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def services(temporal_address, store_url):
    return {"temporal": temporal_address, "store": store_url}


@pytest.fixture
def serve(services, stack):
    """Serve agents in this process, and give a client."""

    async def serve(*agents, timing=None, **options):
        timing = Timing(**{"grace": 0, "retry_delay": 0.01} | (timing or {}))
        return await stack.enter_async_context(local(agents, timing=timing, **services | options))

    return serve


@pytest.fixture
def client(services, stack):
    """Give a client with connections of its own, as another process would have."""

    async def client(**options):
        return await stack.enter_async_context(connect(**services | options))

    return client


@pytest.fixture
def wire(monkeypatch):
    with Wire() as wire:
        for name, value in wire.env.items():
            monkeypatch.setenv(name, value)
        yield wire
    assert [request.rejection for request in wire.requests if request.rejection] == []


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


@pytest.fixture
async def fleet(services, effects):
    fleet = Fleet(
        {
            "HELIX_TEMPORAL": services["temporal"],
            "HELIX_STORE": services["store"],
            "TEST_EFFECTS": str(effects.path),
            "TEST_MODEL": ANTHROPIC,
        }
    )
    yield fleet
    await fleet.kill()
