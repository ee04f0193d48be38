"""The crash sweep for memory, whose entries are committed apart from their sessions."""

import asyncio
from datetime import timedelta

import pytest

from helix_temporal.core.ids import tree_of
from helix_temporal.stores.backend import Put
from helix_temporal.stores.retry import retry_while_unavailable
from helix_workers import Timing
from helix_workers.testing import in_process
from tests.faults.crashing import Crashing, Fault, User, mark_activities
from tests.support.looking import results
from tests.support.remembering import obedient, stored
from tests.support.stores import STORES


class CrashingForOwners(Crashing):
    """Also counts the commits of memories, for the session that is named like their owner."""

    async def commit(self, writes):
        try:
            return await self._commit(writes)
        except asyncio.CancelledError:
            asyncio.current_task().cancel()  # Or else it would pass for an error of the tool's.
            await asyncio.sleep(0)

    async def _commit(self, writes):
        first = writes[0]
        tree = first.key.partition(":")[0]
        if ":=cleanup." in first.key:
            return await self._real.commit(writes)
        if isinstance(first, Put):
            self._faults[tree] = self._faults[tree_of(first.index.owner.removeprefix("=memory."))]
            return await super().commit(writes)
        fault = self._faults[tree]
        fault.strike_if("before", fault.commits_seen + 1)
        if landed := await self._real.commit(writes):
            fault.commits_seen += 1
            fault.strike_if("after", fault.commits_seen)
        return landed


async def tell(helix, store, fault):
    store.plan(fault, name := str(fault))
    user = User(helix, name)

    async def say(orders):
        await user.send(orders, owner=name)
        await user.until("completed")
        assert not any(result.is_error for result in await results(helix, name)), fault

    await say("remember tea\nremember jam")
    kept, [_, tea] = (await user.session.checkpoints())[-1], await helix.memory.list(owner=name)
    await say(f"forget {tea.id}\nremember oats")
    expected = [("tea", "forgotten"), ("jam", "live"), ("oats", "live")]
    assert await stored(helix, name) == expected, fault
    await user.do(lambda: user.session.rewind(kept.id))
    await user.do(lambda: retry_while_unavailable(user.session.delete))
    assert await stored(helix, name) == [("tea", "live"), ("jam", "live")], fault


@pytest.mark.full
@pytest.mark.parametrize("store_url", STORES, indirect=True)
async def test_memory_ends_the_same_wherever_it_fails(store_url, monkeypatch):
    monkeypatch.setattr("helix_temporal.core.transaction.commit.QUIET_PERIOD", timedelta(seconds=2))
    monkeypatch.setattr("helix_temporal.stores.queries.event_feed.POLL_INTERVAL", 0.5)
    # A tool that became quick on the way would change the number of commits.
    monkeypatch.setattr("helix_activities.runtime.quick_tools.QUICK", 0)
    mark_activities(monkeypatch)
    store, timing = CrashingForOwners(store_url), Timing(grace=0, heartbeat_timeout=120)

    async with in_process([obedient()], store=store, timing=timing) as helix:
        await tell(helix, store, none := Fault())
        faults = Fault.at_each_of(none.commits_seen)
        await asyncio.gather(*(tell(helix, store, fault) for fault in faults))

    assert all(fault.has_struck for fault in faults)
