"""Contract tests for a backend's `Stream` methods: wake-ups and token deltas."""

import asyncio
from contextlib import suppress
from uuid import uuid4

from helix_temporal.stores import Backend
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import soon

_QUIET = 0.1


async def _subscribed(event: asyncio.Event) -> None:
    """Consume the spurious wake-ups that a backend may send while it subscribes."""
    with suppress(TimeoutError):
        for _ in range(3):
            await asyncio.wait_for(event.wait(), _QUIET)
            event.clear()


class StreamContract(Fixtures):
    """What one connection sends, another gets."""

    async def test_every_wake_reaches_every_watcher_on_every_connection(
        self, backend: Backend, connect: Connect
    ) -> None:
        other, topic = (await connect()).transactor.backend, uuid4().hex
        with backend.watch(topic) as own, other.watch(topic) as one, other.watch(topic) as two:
            await _subscribed(one)
            for _ in range(3):
                for event in own, one, two:
                    event.clear()

                await backend.wake(topic)

                assert all([await soon(event.wait()) for event in (own, one, two)])

    async def test_a_wake_that_is_sent_while_a_watcher_subscribes_is_not_missed(
        self, backend: Backend, connect: Connect
    ) -> None:
        other, topic = (await connect()).transactor.backend, uuid4().hex
        with other.watch(topic) as event:
            await backend.wake(topic)

            assert await soon(event.wait())

    async def test_a_watcher_that_leaves_takes_no_other_with_it(self, backend: Backend) -> None:
        topic = uuid4().hex
        with backend.watch(topic) as staying:
            with backend.watch(topic) as gone:
                pass

            await backend.wake(topic)

            assert await soon(staying.wait())
            assert not gone.is_set()

    async def test_deltas_that_are_sent_twice_are_kept_once(
        self, backend: Backend, connect: Connect
    ) -> None:
        items = [b"\x00\xff%d" % n for n in range(12)]
        await backend.append_deltas("t:a", 1, 0, items[:2])
        await backend.append_deltas("t:a", 1, 1, [b"again", *items[2:]])

        other = (await connect()).transactor.backend

        assert await other.read_deltas("t:a", 1, 0) == items
        assert await other.read_deltas("t:a", 1, 9) == items[9:]
        assert await other.read_deltas("t:a", 1, 12) == []

    async def test_deltas_that_follow_lost_ones_never_take_their_positions(
        self, backend: Backend
    ) -> None:
        await backend.append_deltas("t:a", 1, 0, [b"0", b"1"])
        await backend.drop_deltas("t:a")
        await backend.append_deltas("t:a", 1, 2, [b"2"])

        assert await backend.read_deltas("t:a", 1, 0) == []

    async def test_deltas_are_kept_by_attempt_and_dropped_by_key(self, backend: Backend) -> None:
        for key, attempt in ("t:a", 1), ("t:a", 2), ("t:ab", 1):
            await backend.append_deltas(key, attempt, 0, [b"%d" % attempt])
        assert await backend.read_deltas("t:a", 2, 0) == [b"2"]

        await backend.drop_deltas("t:a")

        assert await backend.read_deltas("t:a", 1, 0) == []
        assert await backend.read_deltas("t:a", 2, 0) == []
        assert await backend.read_deltas("t:ab", 1, 0) == [b"1"]
