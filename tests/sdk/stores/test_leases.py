"""Which workers count as alive, whatever their clocks say and however long the store was away."""

from datetime import UTC, datetime, timedelta

import pytest

from helix_temporal.stores import MemoryBackend, SessionStore
from tests.support.stores import on


class Timed(MemoryBackend):
    """A store whose clock the test moves."""

    time = 1_000_000_000.0

    async def now(self):
        return self.time


@pytest.fixture
async def site():
    """A store's backend, and the leases of two workers that have just renewed them."""
    async with SessionStore(backend := Timed()) as store:
        mine, theirs = store.leases, SessionStore(backend).leases
        await theirs.renew("them@q", 6)
        await mine.renew("me@q", 6)
        yield backend, mine, theirs


async def renew_for(seconds, backend, leases):
    """Gives whether that found a worker dead."""
    found = False
    for _ in range(seconds):
        backend.time += 1
        found |= await leases.renew("me@q", 6)
    return found


async def test_a_worker_is_dead_once_it_has_been_silent_for_its_lease(site):
    backend, mine, _ = site

    assert not await renew_for(5, backend, mine)
    assert not await mine.is_dead("them@q")
    assert await renew_for(1, backend, mine)
    assert (await mine.is_dead("them@q"), await mine.is_dead("me@q")) == (True, False)


async def test_after_an_outage_of_the_store_every_worker_gets_time_to_renew(site):
    backend, mine, theirs = site
    await renew_for(3, backend, mine)
    backend.time += 600

    assert not await mine.is_served("q")
    assert not await mine.is_abandoned("q")
    assert not await renew_for(6, backend, mine)
    assert not await mine.is_dead("them@q")
    await theirs.renew("them@q", 6)
    assert not await renew_for(5, backend, mine)


async def test_a_worker_that_has_left_is_dead_at_once(site):
    _, mine, theirs = site

    await theirs.release("them@q")

    assert await mine.is_dead("them@q")
    assert await mine.is_abandoned("never served")


@on("postgres", "redis")
@pytest.mark.parametrize("skew", [7, -3600])
async def test_a_machine_whose_clock_is_off_keeps_the_store_s_time(
    opened, store_url, monkeypatch, skew
):
    punctual = await opened(store_url)
    await punctual.leases.renew("them@q", 6)

    class Skewed(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(seconds=skew)

    monkeypatch.setattr("helix_temporal.stores.clock.datetime", Skewed)
    skewed = await opened(store_url)
    await skewed.leases.renew("me@other", 6)

    assert await skewed.leases.is_served("q")
    assert await punctual.leases.is_served("other")
    error = skewed.transactor.clock() - datetime.now(UTC)
    assert abs(error.total_seconds()) < abs(skew) / 2
