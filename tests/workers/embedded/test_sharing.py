"""One server for all the users of a data folder, however they and its supervisor end."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from redis.asyncio import Redis

from helix_temporal.core.errors import HelixError
from helix_workers.embedded import embedded, program, server_pid

USER = """
import asyncio, sys
from helix_workers.embedded import embedded

async def main():
    async with embedded("redis", sys.argv[1]) as url:
        print(url, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@asynccontextmanager
async def another_user(data_dir):
    """A process that uses Redis until it is signalled, and the URL that it got."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    user = await asyncio.create_subprocess_exec(
        sys.executable, "-c", USER, data_dir, start_new_session=True, **pipes
    )
    try:
        yield user, (await user.stdout.readline()).decode().strip()
    finally:
        if user.returncode is None:
            user.kill()
        await user.communicate()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def processes():
    """The pid, parent and group of everything that is running."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], text=True)
    rows = [line.split() for line in table.splitlines()]
    return [(int(pid), int(up), int(group)) for pid, up, group, state in rows if state[0] != "Z"]


def is_running(pid):
    return any(pid == each for each, _, _ in processes())


async def increment(url):
    async with Redis.from_url(url) as redis:
        return await redis.incr("count")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "sigkill"])
async def test_the_end_of_the_user_that_started_a_server_does_not_harm_the_others(ending, tmp_path):
    async with another_user(tmp_path) as (starter, its_url), embedded("redis", tmp_path) as url:
        assert url == its_url
        server = server_pid("redis", tmp_path)

        os.killpg(starter.pid, ending)
        await starter.communicate()  # Would hang if the supervisor had inherited a pipe.

        assert await increment(url) == 1
        assert server_pid("redis", tmp_path) == server
    assert not is_running(server)


async def test_killing_the_only_user_leaves_no_process_behind(tmp_path):
    async with another_user(tmp_path) as (user, _):
        supervisor = os.getpgid(server_pid("redis", tmp_path))
        user.kill()
        await user.wait()
    await until(lambda: all(group != supervisor for _, _, group in processes()))


async def test_users_that_arrive_together_share_one_server(tmp_path):
    everyone_is_in = asyncio.Barrier(6)

    async def visit():
        async with embedded("redis", tmp_path) as url:
            await everyone_is_in.wait()
            return url, server_pid("redis", tmp_path)

    [(_, server)] = set(await asyncio.gather(*(visit() for _ in range(6))))
    assert not is_running(server)


async def test_a_user_arriving_while_the_supervisor_leaves_gets_a_fresh_server(tmp_path):
    async def arrive():
        async with embedded("redis", tmp_path) as url:
            return await increment(url), server_pid("redis", tmp_path)

    async with another_user(tmp_path) as (user, url):
        await increment(url)
        old = server_pid("redis", tmp_path)
        os.kill(old, signal.SIGSTOP)  # Holds the supervisor in the middle of leaving.
        user.kill()
        await user.wait()
    await until(lambda: server_pid("redis", tmp_path) is None)

    arriving = asyncio.create_task(arrive())
    os.kill(old, signal.SIGCONT)
    count, new = await arriving
    assert count == 2
    assert new != old


@pytest.mark.parametrize("service", ["postgres", "redis"])
async def test_a_killed_supervisor_takes_its_server_along(service, tmp_path):
    async with embedded(service, tmp_path) as address:
        server = server_pid(service, tmp_path)
        os.kill(os.getpgid(server), signal.SIGKILL)
        await until(lambda: not is_running(server))
        assert server_pid(service, tmp_path) is None

        async with embedded(service, tmp_path) as next_address:
            assert next_address == address


async def test_an_orphan_whose_watchdog_was_killed_too_is_stopped_by_the_next_supervisor(tmp_path):
    async with embedded("redis", tmp_path) as url:
        await increment(url)
        orphan = server_pid("redis", tmp_path)
        supervisor = os.getpgid(orphan)
        [watchdog] = [pid for pid, up, _ in processes() if up == supervisor and pid != orphan]
        os.kill(watchdog, signal.SIGKILL)
        os.kill(supervisor, signal.SIGKILL)
        await until(lambda: server_pid("redis", tmp_path) is None)

        async with embedded("redis", tmp_path):
            assert server_pid("redis", tmp_path) != orphan
            assert await increment(url) == 2


async def test_a_restart_waits_for_its_own_port(tmp_path):
    async with embedded("redis", tmp_path) as url:
        server = server_pid("redis", tmp_path)
        supervisor = os.getpgid(server)
        os.kill(supervisor, signal.SIGSTOP)
        os.kill(server, signal.SIGKILL)
        with await listen_once_free(urlsplit(url).port):
            os.kill(supervisor, signal.SIGCONT)
            await until(lambda: server_pid("redis", tmp_path) is None)
            with pytest.raises(HelixError, match="Address already in use"):
                async with embedded("redis", tmp_path):
                    pass

        await until(lambda: server_pid("redis", tmp_path))
        assert await increment(url) == 1


async def listen_once_free(port):
    while True:
        try:
            return socket.create_server(("127.0.0.1", port))
        except OSError:
            await asyncio.sleep(0.02)


async def test_a_server_that_loses_the_race_for_a_port_is_started_again(tmp_path, monkeypatch):
    loses_once = tmp_path / "bin/redis-server"
    loses_once.parent.mkdir()
    loses_once.write_text(f"""#!/bin/sh
if [ "$1" != --version ] && [ ! -e lost ]; then
    : > lost; echo "bind: Address already in use"; exit 1
fi
exec '{program("redis-server")}' "$@"
""")
    loses_once.chmod(0o755)
    monkeypatch.setenv("PATH", str(loses_once.parent), prepend=os.pathsep)

    async with embedded("redis", tmp_path) as url:
        assert (tmp_path / "redis/lost").exists()
        assert await increment(url) == 1


async def test_cancelling_a_start_leaves_nothing_that_blocks_the_next(tmp_path):
    async def visit():
        async with embedded("postgres", tmp_path):
            return server_pid("postgres", tmp_path)

    starting = asyncio.create_task(visit())
    await until((tmp_path / "postgres/draft").exists)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting

    assert not is_running(await visit())


async def test_a_server_stops_even_if_its_folder_was_deleted(tmp_path):
    async with embedded("redis", tmp_path / "data"):
        server = server_pid("redis", tmp_path / "data")
        shutil.rmtree(tmp_path / "data")
    assert not is_running(server)
