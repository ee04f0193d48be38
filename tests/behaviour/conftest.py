"""Each test gets an empty store, and workers on demand: on each engine, and on the kit's runner.

A test has a case for each engine that can run it. The default run keeps these, and the rest are
marked `full`:

    a plain test                the runner with SQLite, or with the stores that it names
    one with `services`         Temporal with Postgres, or with the stores that it names
    one marked `durable`        each store once, on the runner or, for Postgres, on Temporal
    one in `SHARE`              also `process` and `dbos`, each with its usual store

A real coding program takes seconds a turn. So a test that is marked `coding` has one case for each
program: on Temporal with Postgres, or on the runner if it names a store. Those in
`CODING_EVERYWHERE` meet the other engines and stores too, in `full`, with Codex, which is held
while it waits, and Claude Code, which is not.

`-m '' -k on_process` and `-k on_dbos` pick all of an engine's cases. It has none of a test that is
marked `needs_temporal`, asks for `temporal_address`, or is listed in `left_out/`. Cloudflare's
need Miniflare: `python -m tests.cloudflare -m cloudflare -k on_cloudflare`.
"""

import tomllib
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

import pytest

from helix_temporal import Helix, connect
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.stores.connection import open_store, settings_of
from helix_workers import local
from helix_workers.testing import InProcessEngine, in_process
from tests.support.apps.effects import Effects
from tests.support.coding import Provider
from tests.support.engines import ALL_OTHER_ENGINES, as_variables, engine_options, marks_of
from tests.support.fleet import Fleet
from tests.support.invariants import broken_invariants
from tests.support.stores import STORES
from tests.support.wire import ANTHROPIC, Wire

HERE = Path(__file__).parent

SHARE = (
    "test_crashes::test_a_kill_during_a_tool_never_runs_it_twice",
    "test_deploys::test_new_runs_follow_the_cutover_and_the_rollback",
    "test_tool_calls::test_calls_run_in_parallel_and_their_rows_are_in_call_order",
)
CODING_EVERYWHERE = (
    "test_coding_approvals::test_an_approval_reaches_a_fresh_worker_and_the_call_runs_once",
    "test_coding_handover::*",
    "test_coding_rewinds::test_a_fresh_worker_goes_on_from_a_turn_before_the_last",
    "test_coding_turns::test_a_turn_is_not_run_again_after_a_kill_and_can_be_resumed",
)


@pytest.hookimpl(tryfirst=True)  # A case has the same id whether or not its file is named.
def pytest_generate_tests(metafunc):
    uses, test = metafunc.fixturenames, metafunc.definition
    if "engine" not in uses or "temporal_address" in uses:
        return
    if not test.get_closest_marker("needs_temporal"):
        cases = ["temporal"] if "services" in uses else ["temporal", "runner"]
        others = (name for name in ALL_OTHER_ENGINES if not _is_among(test, _left_out(name)))
        cases += [pytest.param(name, id=f"on_{name}", marks=marks_of(name)) for name in others]
        metafunc.parametrize("engine", cases, indirect=True)


@cache
def _left_out(engine):
    reasons = tomllib.loads((HERE / "left_out" / f"{engine}.toml").read_text())
    return [pattern for patterns in reasons.values() for pattern in patterns]


def _is_among(test, patterns):
    return any(fnmatchcase(f"{test.path.stem}::{test.originalname}", each) for each in patterns)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.path.is_relative_to(HERE) or _is_needed(item)]
    for item in items:
        if item.path.is_relative_to(HERE) and not _runs_by_default(item):
            item.add_marker("full")


def _case(item):
    """A case's store and engine, and the stores that its test names."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    named = [m.args[1] for m in item.iter_markers("parametrize") if "store_url" in m.args[0]]
    return params.get("store_url"), params.get("engine"), named


def _is_needed(item):
    """The other engines meet their other stores only in a test that is about stores."""
    store, engine, named = _case(item)
    if item.get_closest_marker("coding") and not _is_usual_coding_case(item):
        program = item.callspec.params.get("program", "codex")
        if engine == "runner" or program not in ("codex", "claude"):
            return False
        if not _is_among(item, CODING_EVERYWHERE):
            return False
    if engine == "cloudflare" and item.callspec.params.get("store") == "postgres":
        return False  # Miniflare's namespace has no user but root, and Postgres refuses root.
    if engine not in ALL_OTHER_ENGINES or store is None:
        return True
    stores = ALL_OTHER_ENGINES[engine]
    return store in (stores if named or item.get_closest_marker("durable") else stores[:1])


def _is_usual_coding_case(item):
    store, engine, named = _case(item)
    if named:
        return engine == "runner"
    return engine in (None, "temporal") and store in (None, "postgres")


def _runs_by_default(item):
    if item.get_closest_marker("coding"):
        return _is_usual_coding_case(item)
    store, engine, named = _case(item)
    if engine in ALL_OTHER_ENGINES:
        return store == ALL_OTHER_ENGINES[engine][0] and _is_among(item, SHARE)
    if "services" in item.fixturenames:
        engine = None  # The runner has no case to share the stores with.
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
def engine(request):
    """The name of the case's engine, or `runner` for the test kit's."""
    return getattr(request, "param", "temporal")


@pytest.fixture
def runner(engine):
    """The test kit's engine, or `None` when the test runs on a real one."""
    return InProcessEngine() if engine == "runner" else None


@pytest.fixture
def services(engine, store_url, request):
    """The options that reach a real engine and the test's store."""
    return {**engine_options(engine, request), "store": store_url}


@pytest.fixture
def serving(engine, runner, store_url, request):
    if runner:
        return partial(in_process, engine=runner, store=store_url)
    return partial(local, **engine_options(engine, request), store=store_url)


@pytest.fixture
def client(engine, runner, store_url, stack, request):
    """Give a client with connections of its own, as another process would have."""
    reaching = {} if runner else engine_options(engine, request)

    async def client(**options):
        options = reaching | {"store": store_url} | options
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
def provider():
    with Provider() as provider:
        yield provider
    assert [request.rejection for request in provider.requests if request.rejection] == []


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


@pytest.fixture
async def fleet(services, effects):
    app = {"TEST_EFFECTS": str(effects.path), "TEST_MODEL": ANTHROPIC}
    fleet = Fleet(as_variables(services) | app)
    yield fleet
    await fleet.kill()
