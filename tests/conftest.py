"""The services that tests run against, and an environment without the machine's own settings."""

import gc
import os
import re
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from uuid import uuid4

import pytest

from helix_workers import Timing, local
from helix_workers.testing import Clock
from tests.cloudflare.miniflare import Miniflare
from tests.support import servers
from tests.support.s3 import Prefix, S3Server
from tests.support.services import LoopThread, fresh_prefix, fresh_schema, server
from tests.support.stores import STORES

_SETTING = re.compile(
    r"HELIX_(?!TEST_|PROGRAMS_DIR$).*|(TEMPORAL|OPENAI|ANTHROPIC|OTEL|AWS)_.*|.*_(API_KEY|BASE_URL)"
    r"|CI|GITHUB_ACTIONS|FORCE_COLOR|NO_COLOR|COLUMNS|PYTHONDONTWRITEBYTECODE"
)


def pytest_configure() -> None:
    """A shell's background job ignores Ctrl-C, and so would the processes that tests send it to."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish() -> None:
    """Spares the collector the provider SDKs and the test items, which never become garbage."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in list(os.environ):
        if _SETTING.fullmatch(name):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def services_loop() -> Iterator[LoopThread]:
    """The loop that holds the embedded services."""
    with closing(LoopThread()) as loop:
        yield loop


@pytest.fixture(scope="session")
def services_dir(tmp_path_factory: pytest.TempPathFactory, request: pytest.FixtureRequest) -> Path:
    """One data folder for the run. Each xdist worker's own folder is a child of the run's."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if hasattr(request.config, "workerinput") else own) / "services"


@pytest.fixture(scope="session")
def temporal_address(services_dir: Path, services_loop: LoopThread) -> Iterator[str]:
    """`host:port` of a Temporal server with the namespace `default`, shared by all tests."""
    with server("temporal", services_dir, services_loop) as address:
        yield address


@pytest.fixture(scope="session")
def postgres_server(services_dir: Path, services_loop: LoopThread) -> Iterator[str]:
    """The URL of a Postgres server, shared by all tests."""
    with server("postgres", services_dir, services_loop) as url:
        yield url


@pytest.fixture(scope="session")
def redis_server(services_dir: Path, services_loop: LoopThread) -> Iterator[str]:
    """The URL of a Redis server, shared by all tests."""
    with server("redis", services_dir, services_loop) as url:
        yield url


@pytest.fixture(scope="session")
def dbos_on_postgres(postgres_server: str, services_loop: LoopThread) -> Iterator[str]:
    """A place for DBOS's tables. They take seconds to make, so a process's tests share them."""
    with fresh_schema(postgres_server, services_loop) as url:
        yield url


@pytest.fixture(scope="session")
def dbos_on_sqlite(tmp_path_factory: pytest.TempPathFactory) -> str:
    """The same in a file."""
    return f"sqlite:///{tmp_path_factory.mktemp('dbos') / 'dbos.db'}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Server]:
    """An S3 server, shared by the tests of this process."""
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def miniflare(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Miniflare]:
    """The Worker, shared by the tests of this process."""
    with Miniflare(tmp_path_factory.mktemp("miniflare")) as miniflare:
        yield miniflare


@pytest.fixture(scope="session")
def miniflare_with_alarms(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Miniflare]:
    """A second Worker, whose workflows are driven by alarms."""
    with Miniflare(tmp_path_factory.mktemp("alarms"), HELIX_DRIVER="alarm") as miniflare:
        yield miniflare


@pytest.fixture
def cloudflare_url(miniflare: Miniflare) -> str:
    """The URL of an empty space of the Worker, with the token in it."""
    miniflare.start()  # If a test has left it killed.
    return miniflare.url(uuid4().hex)


@pytest.fixture
def d1_url(cloudflare_url: str) -> str:
    """The URL of an empty store in D1."""
    return f"d1+{cloudflare_url}"


@pytest.fixture
def do_url(cloudflare_url: str) -> str:
    """The URL of an empty store in Durable Objects."""
    return f"do+{cloudflare_url}"


@pytest.fixture
def bucket(s3_server: S3Server, monkeypatch: pytest.MonkeyPatch) -> Prefix:
    """An empty prefix of a bucket, with the `AWS_*` variables set to reach it."""
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    return Prefix(s3_server, uuid4().hex)


@pytest.fixture
def postgres_url(postgres_server: str, services_loop: LoopThread) -> Iterator[str]:
    """The URL of an empty schema."""
    with fresh_schema(postgres_server, services_loop) as url:
        yield url


@pytest.fixture
def redis_url(redis_server: str) -> Iterator[str]:
    """The URL of a prefix under which there are no keys."""
    with fresh_prefix(redis_server) as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path: Path) -> str:
    """The URL of a file that doesn't exist yet."""
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=STORES)
def store_url(request: pytest.FixtureRequest) -> str:
    """The URL of an empty store of each kind, which other processes can open too."""
    return str(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture
def closed_port() -> Iterator[str]:
    """`host:port` where connections are refused."""
    with servers.closed_port() as address:
        yield address


@pytest.fixture
def deadlines_left_to_timers(monkeypatch):
    """For a test that looks at a timer. A reconciler would do a late one's work, and end it."""
    monkeypatch.setattr("helix_temporal.core.transaction.commit.TIMER_GRACE", timedelta(hours=1))


@pytest.fixture
async def stack():
    """Closes what a test has opened."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def clock():
    """Time that the test moves, for agents that are served with `in_process`."""
    return Clock()


@pytest.fixture
def services(temporal_address, store_url):
    """The options that reach Temporal and the test's store."""
    return {"temporal": temporal_address, "store": store_url}


@pytest.fixture
def serving(services):
    """What `serve` serves agents with."""
    return partial(local, **services)


@pytest.fixture
def serve(serving, stack):
    """Serve agents in this process, and give a client."""

    async def serve(*agents, timing=None, **options):
        timing = Timing(**{"grace": 0, "retry_delay": 0.01} | (timing or {}))
        return await stack.enter_async_context(serving(agents, timing=timing, **options))

    return serve
