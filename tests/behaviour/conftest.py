"""Each test gets an empty store, and workers on demand: on Temporal, and on the in-process runner.

A test has a case for each engine that can run it, with each store. The default run keeps these, and
the rest are marked `full`:

    a plain test                the runner with SQLite, or with the stores that it names
    one that needs Temporal     Temporal with Postgres, or with the stores that it names
    one marked `durable`        each store once, and each engine: Postgres is Temporal's store
"""

from functools import partial
from pathlib import Path

import pytest

from helix_temporal import Helix, connect
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.stores.connection import open_store, settings_of
from helix_workers import local
from helix_workers.testing import InProcessEngine, in_process
from tests.support.apps.effects import Effects
from tests.support.fleet import Fleet
from tests.support.invariants import broken_invariants
from tests.support.stores import STORES
from tests.support.wire import ANTHROPIC, Wire


def pytest_generate_tests(metafunc):
    """A test that asks for Temporal's address, as `services` and `fleet` do, needs Temporal."""
    uses, is_marked = (
        metafunc.fixturenames,
        metafunc.definition.get_closest_marker("needs_temporal"),
    )
    if "runner" in uses and "temporal_address" not in uses and not is_marked:
        metafunc.parametrize("runner", ["temporal", "runner"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent) and not _runs_by_default(item):
            item.add_marker("full")


def _runs_by_default(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    store, engine = params.get("store_url"), params.get("runner")
    named = [m.args[1] for m in item.iter_markers("parametrize") if "store_url" in m.args[0]]
    if store is None:
        return True
    if item.get_closest_marker("durable"):
        stores = named[0] if named else STORES
        if engine is None or len(stores) == 1:
            return True
        return (engine == "temporal") == (store == "postgres")
    if engine is None:
        return bool(named) or store == "postgres"
    return engine == "runner" and (bool(named) or store == "sqlite")


@pytest.fixture(autouse=True)
async def _invariants_hold_afterwards(request):
    """Whatever a test has done to its store, unless that was to damage it."""
    url = request.getfixturevalue("store_url") if "store_url" in request.fixturenames else None
    yield
    if url and not request.node.get_closest_marker("damages_store"):
        async with open_store({"store": url}) as store:
            assert await broken_invariants(store) == []


@pytest.fixture
def runner(request):
    """The in-process engine, or `None` when the test runs on Temporal."""
    return InProcessEngine() if getattr(request, "param", None) == "runner" else None


@pytest.fixture
def serving(runner, store_url, request):
    if runner:
        return partial(in_process, engine=runner, store=store_url)
    return partial(local, temporal=request.getfixturevalue("temporal_address"), store=store_url)


@pytest.fixture
def client(runner, store_url, stack, request):
    """Give a client with connections of its own, as another process would have."""
    temporal = None if runner else request.getfixturevalue("temporal_address")

    async def client(**options):
        options = {"temporal": temporal, "store": store_url} | options
        if not runner:
            return await stack.enter_async_context(connect(**options))
        store = await stack.enter_async_context(open_store(options))
        return Helix(Dispatcher(runner, store, settings_of(options).app))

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
