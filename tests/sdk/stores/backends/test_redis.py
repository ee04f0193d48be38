"""The Redis backend on one server: the contract, and what only Redis can suffer."""

import asyncio
import subprocess
from urllib.parse import urlsplit

import pytest
from redis.exceptions import ConnectionError, OutOfMemoryError, ReadOnlyError

from helix_temporal.core.errors import HelixError
from helix_temporal.stores import Delete, Query, SessionStore, backend_for, stream_for, watchers
from helix_temporal.stores.backend import DELTA_RETENTION
from helix_temporal.testing import BackendContract
from helix_temporal.testing.contract.scenarios import put, said, soon
from helix_workers.embedded.ports import free_ports
from tests.support.servers import PASSWORD, RedisServer, Relay, closed_port
from tests.support.waiting import eventually


class TestRedis(BackendContract):
    @pytest.fixture
    def new_backend(self, redis_url):
        return lambda: backend_for(redis_url)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
async def backend(server, opened):
    return (await opened(server.url)).transactor.backend


async def test_a_commit_whose_reply_is_lost_raises_and_is_not_taken_for_a_lost_race(
    redis_url, opened
):
    async with Relay(redis_url).running() as relay:
        backend = (await opened(f"{relay.url}&retry_on_timeout=true")).transactor.backend
        await backend.commit([put("t:a")])
        relay.lose_reply_to = b"t:a@2"

        with pytest.raises(ConnectionError):
            await backend.commit([put("t:a", "1", "2")])

        assert (await backend.load("t:a")).revision == "2"


async def test_a_server_that_was_restarted_serves_the_very_next_call(server, backend):
    await backend.commit([put("t:a")])

    await asyncio.to_thread(server.kill)
    await asyncio.to_thread(server.start)

    assert await backend.commit([put("t:a", "1", "2")])


async def test_after_a_failover_commits_find_the_new_primary(server, tmp_path, opened):
    async with Relay(server.url).running() as address:
        backend = (await opened(address.url)).transactor.backend
        await backend.commit([put("t:a")])

        with closed_port() as nowhere:
            server.call("REPLICAOF", *nowhere.split(":"))
            with pytest.raises(ReadOnlyError):
                await backend.commit([put("t:b")])

            with RedisServer(tmp_path / "promoted") as promoted:
                address._target = urlsplit(promoted.url)
                assert await backend.commit([put("t:b")])


async def test_a_full_server_refuses_a_whole_commit_and_still_deletes(server, backend):
    await backend.commit([put("t:a"), put("t:b")])
    server.call("CONFIG", "SET", "maxmemory", 1)

    with pytest.raises(OutOfMemoryError):
        await backend.commit([Delete("t:a", "1"), put("t:b", "1", "2")])

    assert await backend.list_sessions(Query(limit=9)) == [b"t:b@1", b"t:a@1"]
    assert await backend.commit([Delete("t:a", "1")])


async def test_a_deleted_session_leaves_no_key(server, backend):
    write = put("t:a", entries=[("rows", 0, b"x")], records=[("blob", "x", b"x")], due_at=1)
    await backend.commit([write])
    await backend.append_deltas("t:a", 1, 0, [b"x"])

    await backend.commit([Delete("t:a", "1")])
    await backend.drop_deltas("t:a")

    assert server.call("KEYS", "*") == ["helix:format"]


async def test_deltas_expire_and_nothing_else_does(server, backend):
    await backend.commit([put("t:a", entries=[("rows", 0, b"x")], records=[("run", "x", b"x")])])
    await backend.append_deltas("t:a", 1, 0, [b"x"])

    for key in server.call("KEYS", "*"):
        assert (0 < server.call("TTL", key) <= DELTA_RETENTION) == (":deltas:" in key)


async def test_prefixes_keep_stores_apart_and_suit_an_access_rule(server, opened):
    server.call("ACL", "SETUSER", "shop", "on", f">{PASSWORD}", "~shop:*", "&shop:*", "+@all")
    shop = await opened(f"{server.url.replace('//', '//shop')}?prefix=shop")
    other = await opened(server.url)

    await shop.create_session("s", "agent", messages=said("hi"))
    with shop.transactor.stream.watch("topic") as subscribed:
        await soon(subscribed.wait())

    assert [session.id for session in await shop.list_sessions()] == ["s"]
    assert await other.list_sessions() == []
    assert server.call("ACL", "LOG") == []


async def test_a_thousand_calls_at_once_wait_their_turn(backend):
    assert await asyncio.gather(*(backend.load("t:a") for _ in range(1000))) == [None] * 1000


async def test_a_process_is_subscribed_only_to_what_it_watches(server, backend):
    with backend.watch("staying"):
        with backend.watch("leaving"):
            await eventually(lambda: len(server.call("PUBSUB", "CHANNELS")) == 2)

        await eventually(lambda: server.call("PUBSUB", "CHANNELS") == ["helix:wake:staying"])


async def test_wake_ups_come_back_after_the_subscriber_is_cut_off(server, backend, monkeypatch):
    with backend.watch("topic") as event:
        await soon(event.wait())
        event.clear()
        assert server.call("CLIENT", "KILL", "TYPE", "pubsub") == 1
        await eventually(lambda: server.call("PUBSUB", "CHANNELS"))
        assert event.is_set(), "a wake-up may have been missed meanwhile"

        monkeypatch.setattr(watchers, "RETRY_INTERVAL", 3600)
        for _ in range(3):
            event.clear()
            server.call("PUBLISH", "helix:wake:topic", "")
            assert await soon(event.wait())


async def test_a_wake_that_is_sent_just_before_closing_arrives(server, backend):
    with backend.watch("topic") as event:
        await soon(event.wait())
        event.clear()

        async with SessionStore(backend_for("memory"), stream=stream_for(server.url)) as leaving:
            await leaving.transactor.wake("topic")

        assert await soon(event.wait())


@pytest.mark.parametrize(("marker", "code"), [(2, "state_format_too_new"), ("x", "state_invalid")])
async def test_data_from_a_later_release_or_another_program_is_refused(
    server, opened, marker, code
):
    server.call("SET", "helix:format", marker)

    with pytest.raises(HelixError) as caught:
        await opened(server.url)

    assert caught.value.code == code
    assert server.call("GET", "helix:format") == str(marker)


async def test_rediss_speaks_tls_and_checks_the_certificate(tmp_path, opened):
    key, certificate, [port] = tmp_path / "key.pem", tmp_path / "cert.pem", free_ports(1)
    make = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    files = "-keyout", key, "-out", certificate
    subprocess.run([*make.split(), *names, *files], check=True, capture_output=True)
    tls = "--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate
    url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"

    with RedisServer(tmp_path, *tls, "--tls-auth-clients", "no"):
        store = await opened(f"{url}?ssl_ca_certs={certificate}")

        assert (await store.create_session("s", "agent")).id == "s"
        with pytest.raises(HelixError, match="certificate verify failed"):
            await opened(url)
