"""One session's hooks hang, or end the worker's process, and other sessions don't suffer."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from helix_activities.runtime import hook_deliveries
from helix_temporal import Agent, HelixError, Hooks
from helix_temporal.core.rules.hook_lease import ISOLATE_AFTER, MAX_CRASHES
from helix_temporal.core.rules.model_retry import MOST_CRASHES
from helix_temporal.core.session.records import RecordKind
from helix_temporal.testing import ScriptedModel
from helix_workers import Timing
from helix_workers.testing import Clock, in_process
from tests.support.dead_letters import crashed, dead_letter
from tests.support.stores import STORES, in_full, on
from tests.support.waiting import Gate, eventually


class Site:
    """An agent whose hooks note each call, and then wait at a gate."""

    def __init__(self, store_url):
        self.gate, self.calls, self.clock, self._url = Gate(), [], Clock(), store_url
        self.gate.open()

    async def hook(self, ctx, event):
        self.calls.append((ctx.session_id, event.type, ctx.idempotency_key))
        await self.gate.pass_through()

    def worker(self, *others, hooks=("on_complete",)):
        hooks = Hooks(**dict.fromkeys(hooks, self.hook), timeout=3600)
        agent = Agent("a", model=ScriptedModel("done"), hooks=hooks)
        timing = Timing(grace=0)
        return in_process([agent, *others], store=self._url, clock=self.clock, timing=timing)

    @asynccontextmanager
    async def time_passing(self):
        """Make due what is soon to be, and don't wait for the hooks that this starts."""
        passing = asyncio.create_task(self.clock.advance(10))
        yield
        self.gate.open()
        await passing


@pytest.fixture
def site(store_url):
    return Site(store_url)


async def settled(helix, session_id="s", agent="a"):
    await (await helix.execute(agent, "go", session_id=session_id)).result()
    await delivered(helix, session_id)


async def delivered(helix, session_id):
    async def is_clear():
        return not (await helix.store.transactor.load(session_id)).backlog

    await eventually(is_clear)


@on(*STORES)
async def test_an_event_is_set_aside_by_name_later_ones_go_on_and_it_can_be_resent(site, caplog):
    async with site.worker(hooks=["on_start", "on_complete"]) as helix:
        await settled(helix)
        (start, complete), site.calls = site.calls, []

        await crashed(helix.store, "s", MAX_CRASHES)
        await site.clock.advance(10)
        await delivered(helix, "s")

        [letter] = await helix.deploy.dead_letters()
        assert (letter.session_id, letter.agent, letter.hook) == ("s", "a", "on_start")
        assert site.calls == [complete]
        assert "hook on_start of agent 'a' keeps stopping workers" in caplog.text
        assert "of session 's' is set aside" in caplog.text
        assert await helix.store.verify_session("s") == []

        assert [each.is_resent for each in await helix.deploy.resend("s")] == [True]
        await site.clock.advance(10)
        await delivered(helix, "s")

        assert site.calls == [complete, start]
        assert await helix.deploy.dead_letters() == []


@on("sqlite")
async def test_a_dead_letter_outlasts_a_rewind_and_a_new_version_and_no_branch_or_delete(site):
    async with site.worker() as helix:
        await settled(helix)
        await dead_letter(helix.store, "s")
        letters, session = await helix.deploy.dead_letters(), helix.session("s")

        await session.branch(session_id="copy")
        await session.rewind((await session.checkpoints())[0].id)

        assert await helix.deploy.dead_letters() == letters
        with pytest.raises(HelixError, match="no dead letter"):
            await helix.deploy.resend("copy")

    async with site.worker() as helix:
        await helix.deploy.resend("s", letters[0].position)
        await site.clock.advance(10)
        await delivered(helix, "s")
        assert site.calls == [site.calls[0]] * 2

        await dead_letter(helix.store, "s")
        await helix.session("s").delete()
        await settled(helix)
        await site.clock.advance(7200)

        assert await helix.deploy.dead_letters() == []
        assert await helix.store.transactor.backend.get_value(f"dead-letters:{helix.app}") is None


@on("sqlite")
@pytest.mark.damages_store
async def test_verify_finds_a_dead_letter_that_is_not_its_event_s(site):
    async with site.worker() as helix:
        await settled(helix)
        letter = await dead_letter(helix.store, "s")
        wrong = {(RecordKind.DEAD_LETTER, "0"): letter.model_copy(update={"position": 0})}
        await helix.store.transactor.commit("s", lambda tx: tx.records.update(wrong))

        [found] = await helix.store.verify_session("s")

    assert found.message == "The dead letter at 0 names no event for on_complete."


@on("sqlite")
async def test_graceful_stops_in_a_hook_count_for_nothing(site):
    site.gate.close()
    async with site.worker() as helix:
        await helix.execute("a", "go", session_id="s")
        await site.gate.reached()
    async with site.worker() as helix:
        passing = asyncio.create_task(site.clock.advance(10))
        await site.gate.reached(2)
    await passing

    async with site.worker() as helix:
        backlog = (await helix.store.transactor.load("s")).backlog

    assert (backlog.holder, backlog.crashes) == (None, 0)


@on("sqlite")
async def test_events_that_may_have_crashed_two_workers_are_tried_one_at_a_time(site):
    async with site.worker() as helix:
        names = ["x", "y", "z"]
        for name in names:
            await settled(helix, name)
            await crashed(helix.store, name, ISOLATE_AFTER)
        site.gate.close()

        async def backlogs():
            found = [(await helix.store.transactor.load(name)).backlog for name in names]
            return found if all(each.crashes == ISOLATE_AFTER for each in found) else None

        async with site.time_passing():
            await site.gate.reached(len(names) + 1)
            assert sum(bool(each.holder) for each in await eventually(backlogs)) == 1
        for name in names:
            await delivered(helix, name)

        assert await helix.deploy.dead_letters() == []


@on("sqlite")
@pytest.mark.parametrize(("slots", "hung"), [(9, 9), in_full(hook_deliveries.SLOTS, 48)])
async def test_hung_hooks_hold_up_neither_the_reconciler_nor_another_agent_s(
    site, monkeypatch, slots, hung
):
    monkeypatch.setattr(hook_deliveries, "SLOTS", slots)
    told = []
    hooks = Hooks(on_complete=lambda ctx, event: told.append(event))
    other = Agent("b", model=ScriptedModel("done"), hooks=hooks)
    async with site.worker(other) as helix:
        names = [f"s{n}" for n in range(min(slots + 3, 48))]
        await asyncio.gather(settled(helix, "t", "b"), *(settled(helix, name) for name in names))
        site.gate.close()
        for name in names:
            await crashed(helix.store, name, 1)

        async with site.time_passing():
            await site.gate.reached(len(names) + hung)
            await crashed(helix.store, "t", 1)
            async with site.time_passing():
                await eventually(lambda: len(told) == 2)
                assert site.gate.arrivals == len(names) + hung


class Supervisor:
    """Starts a worker again each time that it dies, as an orchestrator does."""

    def __init__(self, fleet):
        self._fleet = fleet

    async def __aenter__(self):
        self._task = asyncio.create_task(self._restart(await self._start()))

    async def __aexit__(self, *error):
        self._task.cancel()

    def _start(self):
        return self._fleet.start("lethal", timing={"heartbeat_timeout": 2})

    async def _restart(self, worker):
        while True:
            await worker.wait()
            with suppress(AssertionError):  # It may die before it says that it is ready.
                worker = await self._start()


@on("postgres")
@pytest.mark.full
async def test_a_hook_that_exits_kills_four_workers_and_spares_a_session_beside_it(
    fleet, client, effects
):
    async with Supervisor(fleet):
        helix = await client()
        await asyncio.gather(
            *(helix.execute("on_complete", "go", session_id=id_) for id_ in ("lethal", "harmless"))
        )

        [letter] = await eventually(helix.deploy.dead_letters, 240)
        await delivered(helix, "harmless")

        assert (letter.session_id, letter.hook) == ("lethal", "on_complete")
        assert effects.lines.count("died") == MAX_CRASHES
        assert effects.lines.count("began") > 1
        assert "notified harmless" in effects.lines

        effects.add("fixed")
        await helix.deploy.resend("lethal")
        await delivered(helix, "lethal")

        assert "notified lethal" in effects.lines
        assert await helix.deploy.dead_letters() == []


@on("postgres")
@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "place", ["before_model", "before_tool", "approval", "stop_when", "local_stop_when", "state"]
)
async def test_code_with_a_say_in_a_run_that_exits_fails_the_run(fleet, client, effects, place):
    async with Supervisor(fleet):
        result = await (await (await client()).execute(place, "go")).result()

    assert result.error.code == "framework_internal"
    assert place.removeprefix("local_") in result.error.message
    assert effects.lines.count("died") >= MOST_CRASHES
