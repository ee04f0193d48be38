"""Each service as its clients see it."""

import asyncio
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import asyncpg
import pytest
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError
from temporalio.client import Client

from helix_temporal.core.errors import HelixError, InvalidInputError
from helix_workers.embedded import embedded, server_pid, temporal_ui
from tests.support.waiting import eventually

SERVICES = ["temporal", "postgres", "redis"]


@asynccontextmanager
async def postgres(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


async def remember(service, address, word):
    match service:
        case "temporal":
            client = await Client.connect(address)
            await client.start_workflow(word, id="memory", task_queue="unserved")
        case "postgres":
            async with postgres(address) as connection:
                await connection.execute(f"CREATE TABLE memory AS SELECT '{word}' AS word")
        case "redis":
            async with Redis.from_url(address) as redis:
                await redis.set("memory", word)


async def recall(service, address):
    match service:
        case "temporal":
            client = await Client.connect(address)
            return (await client.get_workflow_handle("memory").describe()).workflow_type
        case "postgres":
            async with postgres(address) as connection:
                return await connection.fetchval("SELECT word FROM memory")
        case "redis":
            async with Redis.from_url(address, decode_responses=True) as redis:
                return await redis.get("memory")


def port_of(address):
    return urlsplit(address if "//" in address else f"//{address}").port


def command_line(pid):
    return subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(pid)], text=True)


@pytest.mark.parametrize("service", SERVICES)
async def test_data_survives_a_crash_and_a_stop_in_an_awkward_private_folder(service, tmp_path):
    tmp_path.chmod(0o700)
    data_dir = tmp_path / "a b'\"$c?#%41[d]*\\é\n" / ("long" * 50)

    async with embedded(service, data_dir) as address:
        await remember(service, address, "kept")
        crashed = server_pid(service, data_dir)
        os.kill(crashed, signal.SIGKILL)
        async with asyncio.timeout(60):
            while server_pid(service, data_dir) in (crashed, None):
                await asyncio.sleep(0.02)
        assert await recall(service, address) == "kept"
        restarted = server_pid(service, data_dir)

    assert server_pid(service, data_dir) is None
    with pytest.raises(ProcessLookupError):
        os.kill(restarted, 0)

    async with embedded(service, data_dir) as address:
        assert await recall(service, address) == "kept"
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def namespace_shown_by(ui):
    """The UI may have dialled the server before that listened, and says 503 until it redials."""
    url = f"{ui}/api/v1/namespaces/default"
    with suppress(HTTPError), build_opener(ProxyHandler({})).open(url) as reply:
        return json.load(reply)["namespaceInfo"]["name"]


async def test_temporal_moves_when_its_port_is_taken_and_serves_its_ui(tmp_path):
    assert temporal_ui(tmp_path) is None
    async with embedded("temporal", tmp_path):
        first_ui = temporal_ui(tmp_path)

    with socket.create_server(("127.0.0.1", port_of(first_ui))):
        async with embedded("temporal", tmp_path):
            ui = temporal_ui(tmp_path)
            assert ui != first_ui
            assert await eventually(lambda: namespace_shown_by(ui)) == "default"
    assert temporal_ui(tmp_path) is None


async def test_postgres_is_durable_private_and_deaf_to_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PGDATESTYLE", "German")
    async with embedded("postgres", tmp_path) as url:
        async with postgres(url) as connection:
            assert await connection.fetchval("SHOW fsync") == "on"
            assert await connection.fetchval("SHOW listen_addresses") == "127.0.0.1"
            assert await connection.fetchval("SHOW server_encoding") == "UTF8"
            assert "German" not in await connection.fetchval("SHOW datestyle")
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(url, password="wrong")
        assert urlsplit(url).password not in command_line(server_pid("postgres", tmp_path))
    assert stat.S_IMODE((tmp_path / "postgres/password").stat().st_mode) == 0o600


async def test_redis_is_durable_and_private(tmp_path):
    async with embedded("redis", tmp_path) as url:
        async with Redis.from_url(url, decode_responses=True) as redis:
            assert await redis.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
                "appendonly": "yes",
                "appendfsync": "always",
                "maxmemory-policy": "noeviction",
            }
            assert await redis.config_get("bind") == {"bind": "127.0.0.1"}
        async with Redis(host="127.0.0.1", port=port_of(url), retry=None) as stranger:
            with pytest.raises(AuthenticationError):
                await stranger.get("memory")
        assert urlsplit(url).password not in command_line(server_pid("redis", tmp_path))
    for secret in ("password", "redis.conf"):
        assert stat.S_IMODE((tmp_path / "redis" / secret).stat().st_mode) == 0o600


async def test_postgres_refuses_data_from_another_major_version(tmp_path):
    cluster = tmp_path / "postgres/data"
    cluster.mkdir(parents=True)
    (cluster / "PG_VERSION").write_text("12\n")

    with pytest.raises(HelixError, match="data is from Postgres 12 but"):
        async with embedded("postgres", tmp_path):
            pass


async def test_temporal_explains_a_path_that_is_too_long_for_sqlite(tmp_path):
    with pytest.raises(HelixError, match="a data folder with a shorter one"):
        async with embedded("temporal", tmp_path.joinpath(*["long" * 50] * 3)):
            pass


async def test_a_server_that_fails_to_start_gives_its_cause_and_log_in_one_line(tmp_path):
    (tmp_path / "temporal").mkdir()
    database = tmp_path / "temporal/temporal.db"
    database.write_text("something else entirely" * 100)

    with pytest.raises(HelixError, match="not a database") as raised:
        async with embedded("temporal", tmp_path):
            pass

    assert raised.value.code == "framework_embedded_service"
    assert raised.value.message.endswith(str(tmp_path / "temporal/server.log"))
    assert "\n" not in raised.value.message


async def test_only_a_data_folder_that_we_create_is_ignored_by_git(tmp_path):
    async with embedded("redis", tmp_path), embedded("redis", tmp_path / "new"):
        assert (tmp_path / "new/.gitignore").read_text() == "*\n"
        assert not (tmp_path / ".gitignore").exists()


async def test_a_data_folder_that_is_a_file_is_a_coded_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(HelixError, match="can't use") as raised:
        async with embedded("redis", tmp_path / "file"):
            pass
    assert raised.value.code == "framework_embedded_service"


async def test_an_unknown_service_is_refused_before_anything_is_created(tmp_path):
    with pytest.raises(InvalidInputError, match="mysql"):
        async with embedded("mysql", tmp_path):
            pass
    assert not list(tmp_path.iterdir())


def test_windows_can_import_the_package_and_is_told_what_to_set():
    script = """
import sys
import asyncio, platformdirs, helix_temporal.core.errors, helix_workers
for name in [name for name in sys.modules if name.startswith("helix_workers.embedded")]:
    del sys.modules[name]
sys.platform = "win32"
sys.modules["fcntl"] = sys.modules["pwd"] = None
from helix_workers.embedded import program
program("temporal")
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "EmbeddedServiceError: Embedded services don't run on Windows" in ran.stderr
