"""What the stream does beyond the store contract: restarts, spaces, large deltas and expiry."""

import asyncio
import logging
import os

import pytest

from helix_temporal.stores.backends.cloudflare import stream as module
from helix_temporal.stores.backends.cloudflare.stream import CloudflareStream
from tests.cloudflare.miniflare import TOKEN

pytestmark = pytest.mark.cloudflare


@pytest.fixture
def connect(cloudflare_url, stack):
    async def connect(url=cloudflare_url):
        stream = CloudflareStream(url)
        await stream.open()
        stack.push_async_callback(stream.close)
        await stream._connected.wait()
        return stream

    return connect


async def test_a_wake_up_reaches_only_its_topic_in_its_space(connect, cloudflare_url):
    sender, near, far = await connect(), await connect(), await connect(f"{cloudflare_url}-far")
    far_sender = await connect(f"{cloudflare_url}-far")
    with near.watch("a") as a, near.watch("b") as b, far.watch("a") as far_a, far.watch("z") as z:
        await sender.wake("a")
        await a.wait()
        await far_sender.wake("z")
        await z.wait()

        assert not b.is_set()
        assert not far_a.is_set()


async def test_a_process_that_leaves_at_once_has_sent_its_wake_up(connect, cloudflare_url):
    staying, leaving = await connect(), CloudflareStream(cloudflare_url)
    with staying.watch("a") as woken:
        await leaving.open()
        await leaving.wake("a")
        await leaving.close()

        assert await woken.wait()


async def test_watchers_are_woken_while_the_worker_is_down_and_hear_again_after(connect, miniflare):
    sender, watcher = await connect(), await connect()
    await sender.append_deltas("t:a", 1, 0, [b"kept"])
    with watcher.watch("other") as maybe_missed, watcher.watch_exactly("a") as woken:
        miniflare.kill()
        await maybe_missed.wait()
        assert not woken.is_set()
        await asyncio.to_thread(miniflare.start)
        await watcher._connected.wait()

        await sender.wake("a")

        await woken.wait()
    assert await watcher.read_deltas("t:a", 1, 0) == [b"kept"]


async def test_deltas_may_be_empty_or_larger_than_a_row_or_a_page(connect):
    stream, items = await connect(), [b"", os.urandom(5_000_000), os.urandom(750_000), b"last"]

    await stream.append_deltas("t:a", 1, 0, items)
    await stream.append_deltas("t:a", 1, 3, [bytes(2_000_000)])

    assert await stream.read_deltas("t:a", 1, 0) == items


async def test_an_attempts_deltas_expire_after_its_last_write(connect, monkeypatch):
    stream = await connect()
    monkeypatch.setattr(module, "DELTA_RETENTION", 1)
    await stream.append_deltas("t:a", 1, 0, [b"old"])
    await stream.append_deltas("t:b", 1, 0, [b"old"])
    monkeypatch.setattr(module, "DELTA_RETENTION", 600)
    await stream.append_deltas("t:a", 2, 0, [b"new"])

    while await stream.read_deltas("t:a", 1, 0) or await stream.read_deltas("t:b", 1, 0):
        await asyncio.sleep(0.05)

    assert await stream.read_deltas("t:a", 2, 0) == [b"new"]
    await stream.append_deltas("t:b", 2, 0, [b"again"])
    assert await stream.read_deltas("t:b", 2, 0) == [b"again"]


async def test_the_debug_log_has_no_token(connect, caplog):
    caplog.set_level(logging.DEBUG)

    await (await connect()).read_deltas("t:a", 1, 0)

    assert "stream/read" in caplog.text
    assert TOKEN not in caplog.text
