"""A worker that has more work than CPU leaves the rest waiting, and repeats none of it."""

import asyncio
from types import SimpleNamespace

import pytest

from helix_workers.temporal.slots import UNSTARTED, UNSTARTED_EAGER, ActivitySlots


@pytest.fixture(autouse=True)
def _prompt_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr("helix_workers.temporal.slots.EAGER_WAIT", 3600)


def reserve_all(slots):
    return list(iter(lambda: slots.try_reserve_slot(None), None))


def test_no_more_activities_are_taken_until_those_in_hand_have_started():
    slots = ActivitySlots(limit=1000)

    first, second, *_ = taken = reserve_all(slots)
    slots.mark_slot_used(SimpleNamespace(permit=first))
    slots.release_slot(SimpleNamespace(permit=first))
    slots.release_slot(SimpleNamespace(permit=second))

    assert (len(taken), len(reserve_all(slots))) == (UNSTARTED_EAGER, 2)


async def test_eager_activities_neither_keep_pollers_waiting_nor_pass_one_that_waits():
    slots = ActivitySlots(limit=1000)
    eager, *_ = reserve_all(slots)

    polled, *_ = [await slots.reserve_slot(None) for _ in range(UNSTARTED)]
    waiting = asyncio.create_task(slots.reserve_slot(None))
    slots.mark_slot_used(SimpleNamespace(permit=eager))
    await asyncio.sleep(0)
    assert (waiting.done(), reserve_all(slots)) == (False, [])

    slots.mark_slot_used(SimpleNamespace(permit=polled))
    assert await waiting
    assert len(reserve_all(slots)) == 1


def test_no_eager_activity_is_taken_while_another_is_slow_to_start(monkeypatch):
    monkeypatch.setattr("helix_workers.temporal.slots.EAGER_WAIT", -1)
    slots = ActivitySlots(limit=1000)

    [overdue] = reserve_all(slots)
    slots.mark_slot_used(SimpleNamespace(permit=overdue))

    assert len(reserve_all(slots)) == 1


async def test_a_poller_waits_at_the_limit_until_an_activity_ends():
    slots = ActivitySlots(limit=1)
    running = SimpleNamespace(permit=await slots.reserve_slot(None))
    slots.mark_slot_used(running)

    waiting = asyncio.create_task(slots.reserve_slot(None))
    await asyncio.sleep(0)
    assert not waiting.done()
    slots.release_slot(running)

    assert await waiting
    assert reserve_all(slots) == []
