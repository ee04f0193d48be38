"""Schedules: each firing starts one run, through outages, overlaps, races and crashes."""

import asyncio
from datetime import timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from helix_temporal import (
    Agent,
    AgentAlreadyRunningError,
    Attachment,
    HelixError,
    InputLimits,
    ToolContext,
    tool,
)
from helix_temporal.schedules.firing import Firer
from helix_temporal.schedules.records import LEASE
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Index, Put, Stored
from helix_temporal.testing import ScriptedModel, call
from helix_workers import record_sweeper
from helix_workers.in_process.engine import InProcessEngine
from helix_workers.testing import clock as clock_module, in_process
from tests.support.stores import in_full, on
from tests.support.waiting import Gate, eventually

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class User(BaseModel):
    name: str


@tool(approval=True)
def refund() -> str:
    return "refunded"


@tool(durable=True)
async def nap(ctx: ToolContext) -> str:
    await ctx.sleep(2.5 * DAY)
    return "rested"


@tool
def whoami(ctx: ToolContext) -> str:
    return f"{ctx.caller.name} of {ctx.owner}"


def obey(request):
    """Call the tool that the user names, and answer with the latest message."""
    last = request.messages[-1]
    is_command = last.role == "user" and last.text in ("refund", "nap", "whoami")
    return call(last.text) if is_command else last.text


def agent(name="a", script=obey, caller=User):
    return Agent(name, model=ScriptedModel(script), tools=[refund, nap, whoami], caller=caller)


@pytest.fixture
def worker(store_url, clock):
    return lambda *agents, **more: in_process(agents, store=store_url, clock=clock, **more)


@pytest.fixture
async def helix(worker, stack):
    return await stack.enter_async_context(worker(agent()))


def counts(schedule):
    every = {n: getattr(schedule, n) for n in ("started", "skipped", "missed", "failed")}
    return {name: count for name, count in every.items() if count}


async def said(helix, session_id):
    return [m.text for m in await helix.session(session_id).messages() if m.role == "user"]


async def approve(helix):
    [waiting] = await helix.pending()
    return await (await helix.session(waiting.session_id).approve(waiting.call_id)).run.result()


@on("sqlite", in_full("redis"), in_full("postgres"))
async def test_a_week_of_mornings(helix, clock):
    paris = ZoneInfo("Europe/Paris")
    options = {"cron": "0 9 * * *", "timezone": "Europe/Paris", "owner": "ada"}
    first = await helix.schedules.create("news", "a", "whoami", caller=User(name="Ada"), **options)

    await clock.advance(first.next_at + 6.5 * DAY - clock.now())

    [schedule], sessions = await helix.schedules.list(), await helix.sessions(owner="ada")
    assert [(s.status, s.tags) for s in sessions] == [("completed", {"schedule": "news"})] * 7
    assert {s.created_at.astimezone(paris).hour for s in sessions} == {9}
    assert counts(schedule) == {"started": 7}
    assert schedule.next_at.astimezone(paris) == first.next_at.astimezone(paris) + 7 * DAY
    run = await helix.session(schedule.last.session_id).run(schedule.last.run_id)
    assert (run.session_id, schedule.last.status) == (sessions[0].id, "completed")
    assert (await run.result()).output == "Ada of ada"


@pytest.mark.durable
@on("postgres")
async def test_the_engine_s_timers_fire_it(serve, monkeypatch):
    monkeypatch.setattr(record_sweeper, "INTERVAL", 3600)
    monkeypatch.setattr(record_sweeper, "HEAD_START", 3600)
    helix = await serve(agent())
    await helix.schedules.create("tick", "a", "go", every=1, session_id="s", overlap="queue")

    async def has_fired_twice():
        return (await helix.schedules.get("tick")).started >= 2

    await eventually(has_fired_twice)
    assert await helix.schedules.delete("tick")
    assert (await said(helix, "s"))[0] == "go"


@on("sqlite")
async def test_the_clock_jumps_to_a_firing_or_a_deadline_whichever_is_first(helix, clock):
    first = (await helix.schedules.create("s", "a", "nap", every=3 * DAY)).next_at

    stops = [await clock.jump_to_deadline() - first for _ in range(3)]

    assert [round(stop / HOUR) for stop in stops] == [0, 60, 72]
    assert counts(await helix.schedules.get("s")) == {"started": 2}


@on("sqlite")
async def test_after_an_outage_the_latest_time_fires_and_the_others_are_counted(worker, clock):
    async with worker(agent()) as helix:
        first = (await helix.schedules.create("s", "a", "go", every=DAY)).next_at
    await clock.advance(4.5 * DAY)

    async with worker(agent()) as helix:  # Its timer went with the first worker.

        async def fired():
            return (schedule := await helix.schedules.get("s")).last and schedule

        schedule = await eventually(fired)
        assert counts(schedule) == {"started": 1, "missed": 3}
        assert (schedule.last.at, schedule.next_at) == (first + 3 * DAY, first + 4 * DAY)
        assert len(await helix.sessions()) == 1


@on("sqlite")
@pytest.mark.parametrize("session_id", [None, "shared"])
@pytest.mark.parametrize("wait", ["refund", "nap"])
async def test_a_firing_is_skipped_while_the_last_one_waits(helix, clock, wait, session_id):
    await helix.schedules.create("s", "a", wait, every=DAY, session_id=session_id)

    await clock.advance(3 * DAY)

    schedule, [session] = await helix.schedules.get("s"), await helix.sessions()
    assert (counts(schedule), session.status) == ({"started": 1, "skipped": 2}, "paused")
    assert schedule.last.status == "skipped"
    assert schedule.last.error.message == f"The turn in session {session.id!r} is still paused."
    with pytest.raises(AgentAlreadyRunningError):
        await helix.schedules.trigger("s")
    assert await helix.schedules.get("s") == schedule
    if wait == "refund":
        assert (await approve(helix)).output == "refunded"
    await clock.advance(DAY)
    assert (await helix.schedules.get("s")).started == 2


@on("sqlite")
async def test_a_firing_is_skipped_while_the_last_one_runs(worker, clock, monkeypatch):
    monkeypatch.setattr(clock_module, "PATIENCE", 0.05)
    gate = Gate()
    async with worker(agent(script=gate.then("done"))) as helix:
        await helix.schedules.create("s", "a", "go", every=HOUR)
        await helix.schedules.trigger("s")
        await gate.reached()

        await clock.advance(HOUR)

        assert "is still running" in (await helix.schedules.get("s")).last.error.message


@on("sqlite")
async def test_a_later_turn_in_the_last_firing_s_session_is_no_overlap(helix, clock):
    await helix.schedules.create("s", "a", "go", every=DAY)
    await clock.advance(DAY)
    [session] = await helix.sessions()
    await (await helix.execute("a", "refund", session_id=session.id)).result()

    await clock.advance(DAY)

    assert counts(await helix.schedules.get("s")) == {"started": 2}


@on("sqlite")
async def test_a_queued_firing_waits_in_the_session_and_cancels_no_approval(helix, clock):
    await (await helix.execute("a", "refund", session_id="chat")).result()
    await helix.schedules.create("s", "a", "news", every=DAY, session_id="chat", overlap="queue")

    await clock.advance(2 * DAY)

    last = (await helix.schedules.get("s")).last
    assert (last.status, await said(helix, "chat")) == ("queued", ["refund"])
    assert (await approve(helix)).output == "refunded"
    await clock.advance(DAY)
    assert await said(helix, "chat") == ["refund", "news", "news", "news"]


@on("sqlite")
async def test_a_queued_firing_with_a_session_of_its_own_starts_when_the_last_ends(helix, clock):
    first = (await helix.schedules.create("s", "a", "nap", every=DAY, overlap="queue")).next_at

    await clock.advance(3.25 * DAY)
    held = await helix.schedules.get("s")
    await clock.advance(0.5 * DAY)
    released = await helix.schedules.get("s")

    assert (counts(held), held.next_at, held.last.status) == ({"started": 1}, first + DAY, "paused")
    assert (counts(released), released.last.at) == ({"started": 2, "missed": 1}, first + 2 * DAY)
    assert [each.status for each in await helix.sessions()] == ["paused", "completed"]


@on("sqlite")
async def test_firings_may_be_allowed_to_overlap(helix, clock):
    await helix.schedules.create("s", "a", "refund", every=DAY, overlap="allow")

    await clock.advance(3 * DAY)

    assert len(await helix.pending()) == 3


@on("sqlite")
async def test_pausing_triggering_resuming_and_deleting(helix, clock):
    schedules = helix.schedules
    first = (await schedules.create("s", "a", "go", every=DAY)).next_at

    assert (await schedules.pause("s")).next_at is None
    await clock.advance(2.5 * DAY)
    run = await schedules.trigger("s")
    assert (await run.result()).output == "go"
    resumed = await schedules.resume("s")
    assert (resumed.next_at, resumed.last.run_id) == (first + 2 * DAY, run.id)
    await clock.advance(DAY)
    assert counts(await schedules.get("s")) == {"started": 2}

    assert [await schedules.delete("s") for _ in range(2)] == [True, False]
    await clock.advance(3 * DAY)
    assert len(await helix.sessions()) == 2
    for method in schedules.get, schedules.pause, schedules.resume, schedules.trigger:
        with pytest.raises(HelixError) as refusal:
            await method("s")
        assert refusal.value.code == "state_schedule_not_found"


@on("sqlite")
async def test_creating_it_again_changes_only_what_differs(helix, clock):
    create = partial(helix.schedules.create, "s", "a", session_id="chat")
    first = await create("one", every=DAY)
    await clock.advance(HOUR)

    assert await create("one", every=DAY.total_seconds()) == first
    assert (await create("two", every=DAY)).next_at == first.next_at
    await helix.schedules.pause("s")
    assert (await create("two", every=HOUR)).paused
    await helix.schedules.resume("s")
    await clock.advance(2 * HOUR)
    assert await said(helix, "chat") == ["two", "two"]
    with pytest.raises(HelixError) as refusal:
        await helix.schedules.create("s", "a", "mine", every=DAY, owner="eve")
    assert refusal.value.code == "state_schedule_exists"


@on("sqlite")
async def test_a_restart_that_creates_it_again_loses_no_firing(worker, clock):
    for message in "one", "two":
        async with worker(agent()) as helix:
            await helix.schedules.create("s", "a", message, every=DAY)
            await clock.advance(0)
            schedule = await helix.schedules.get("s")
        await clock.advance(1.5 * DAY)

    assert counts(schedule) == {"started": 1}


@on("sqlite")
@pytest.mark.parametrize(
    ("changed", "code", "started"),
    [
        ({"name": "renamed"}, "validation_unknown_agent", 0),
        (
            {"caller": type("Staff", (User,), {"__annotations__": {"id": int}})},
            "validation_error",
            1,
        ),
    ],
)
async def test_a_firing_that_fails_is_shown_and_the_next_is_tried(
    worker, clock, changed, code, started
):
    async with worker(agent()) as helix:
        await helix.schedules.create("s", "a", "whoami", every=DAY, caller={"name": "Ada"})
    async with worker(agent(**changed)) as helix:
        await clock.advance(DAY)
        failed = await helix.schedules.get("s")
    async with worker(agent()) as helix:
        await clock.advance(DAY)
        mended = await helix.schedules.get("s")

    assert (failed.last.status, failed.last.error.code) == ("failed", code)
    assert (failed.started, failed.failed) == (started, 1 - started)
    assert (mended.last.status, mended.last.error) == ("completed", None)


@on("sqlite")
@pytest.mark.damages_store
@pytest.mark.parametrize(("session_id", "outcome"), [(None, "completed"), ("chat", "failed")])
async def test_a_damaged_session_is_shown_and_holds_nothing_up(helix, clock, session_id, outcome):
    await helix.schedules.create("s", "a", "go", every=DAY, session_id=session_id)
    await clock.advance(DAY)
    key = keys.session_key((await helix.schedules.get("s")).last.session_id)
    backend, index = helix.store.transactor.backend, Index("default", "a", "failed", "0", 0, None)
    await backend.commit([Put(key, (await backend.load(key)).revision, Stored("x", b"{"), index)])

    [schedule] = await helix.schedules.list()
    await clock.advance(DAY)

    assert schedule.last.error.code == "state_invalid"
    last = (await helix.schedules.get("s")).last
    assert (last.at, last.status) == (schedule.next_at, outcome)


@on("sqlite")
async def test_a_session_that_another_owner_has_taken_gets_no_message(helix, clock):
    await helix.schedules.create("s", "a", "go", every=DAY, session_id="chat", owner="eve")
    await (await helix.execute("a", "mine", session_id="chat", owner="ada")).result()

    await clock.advance(DAY)

    assert (await helix.schedules.get("s")).last.error.code == "state_session_not_found"
    assert await said(helix, "chat") == ["mine"]


@on("sqlite", in_full("redis"), in_full("postgres"))
async def test_workers_that_race_start_one_run(worker, stack, clock):
    engine = InProcessEngine()
    served = [await stack.enter_async_context(worker(agent(), engine=engine)) for _ in range(3)]
    firers = [Firer(each._dispatcher) for each in served]
    await served[0].schedules.create("s", "a", "go", every=DAY, overlap="allow")

    for _ in range(3):
        due = await firers[0].records.get("s")
        await asyncio.gather(*(firer.fire_due(due) for firer in firers * 2))
        await firers[0].fire_due(due)

    assert counts(await served[0].schedules.get("s")) == {"started": 3}
    assert len(await served[0].sessions()) == 3


@on("sqlite")
@pytest.mark.parametrize("session_id", [None, "shared"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", [1, 2, 3], ids=["claim", "send", "settle"])
async def test_a_death_at_any_step_leaves_one_run(
    helix, clock, monkeypatch, step, when, session_id
):
    create = partial(helix.schedules.create, "s", "a", every=DAY, session_id=session_id)
    await create("go")
    firer, backend = Firer(helix._dispatcher), helix.store.transactor.backend
    commit, commits = backend.commit, []

    async def dying_commit(writes):
        if asyncio.current_task() is not firing:
            return await commit(writes)
        commits.append(writes)
        is_done = (len(commits), when) != (step, "before") and await commit(writes)
        if len(commits) == step:
            raise asyncio.CancelledError
        return is_done

    monkeypatch.setattr(backend, "commit", dying_commit)
    await asyncio.wait(
        [firing := asyncio.create_task(firer.fire_due(await firer.records.get("s")))]
    )
    monkeypatch.setattr(clock_module, "PATIENCE", 0.01)
    await create("changed meanwhile")
    await clock.advance(DAY + 2 * LEASE)

    async def completed():
        await clock.advance(LEASE)
        schedule = await helix.schedules.get("s")
        return schedule.last and schedule.last.status == "completed" and schedule

    assert firing.cancelled()
    assert counts(await eventually(completed)) == {"started": 1}
    [session] = await helix.sessions()
    assert len(await said(helix, session.id)) == 1


@on("sqlite")
async def test_time_travel_in_a_session_fires_nothing_again(helix, clock):
    await helix.schedules.create("s", "a", "go", every=DAY, session_id="chat")
    await clock.advance(DAY)
    session, statuses = helix.session("chat"), []
    await session.branch(session_id="copy")

    for change in partial(session.rewind, (await session.checkpoints())[0].id), session.delete:
        await change()
        await clock.advance(HOUR)
        statuses.append((await helix.schedules.get("s")).last.status)
    await clock.advance(DAY)

    assert statuses == ["rolled_back", "deleted"]
    assert await said(helix, "chat") == await said(helix, "copy") == ["go"]


@on("sqlite", in_full("redis"), in_full("postgres"))
async def test_listing_and_erasing_by_owner(helix, clock):
    for name, owner in ("a1", "ada"), ("b1", "bob"), ("a2 {é}/%\ud800", "ada"), ("all", None):
        await helix.schedules.create(name, "a", "go", every=DAY, owner=owner)
    first = await helix.schedules.list(limit=3)
    rest = await helix.schedules.list(after=first[-1].cursor)
    await clock.advance(DAY)

    erased = await helix.erase(owner="ada")
    await clock.advance(DAY)

    assert [each.id[:2] for each in first + rest] == ["al", "a2", "b1", "a1"]
    assert (erased.schedules, len(erased.sessions)) == (("a1", "a2 {é}/%\ud800"), 2)
    assert await helix.schedules.list(owner="ada") == await helix.sessions(owner="ada") == []
    assert [each.started for each in await helix.schedules.list(owner="bob")] == [2]
    assert len(await helix.sessions()) == 4


@on("sqlite")
async def test_an_erasure_takes_the_session_of_a_firing_that_is_under_way(helix, monkeypatch):
    gate, send, change = Gate(), Firer._send, Firer.change
    await helix.schedules.create("s", "a", "go", every=DAY, owner="ada")

    async def slow_send(*arguments):
        await gate.pass_through()
        return await send(*arguments)

    async def change_then_open(*arguments):
        changed = await change(*arguments)
        gate.open()
        return changed

    monkeypatch.setattr(Firer, "_send", slow_send)
    firer = Firer(helix._dispatcher)
    firing = asyncio.create_task(firer.fire_due(await firer.records.get("s")))
    await gate.reached()
    monkeypatch.setattr(Firer, "change", change_then_open)

    erased, _ = await asyncio.gather(helix.erase(owner="ada"), firing)

    assert (len(erased.sessions), await helix.sessions()) == (1, [])


@on("sqlite")
async def test_an_attachment_comes_with_each_firing(helix, clock):
    file = Attachment(b"\xff\x00%PDF", "application/pdf", "a.pdf")
    await helix.schedules.create("s", "a", ["Read \ud800", file], every=DAY, session_id="chat")

    await clock.advance(DAY)

    assert (await helix.session("chat").messages())[0].attachments[0].data == file.data


@on("sqlite")
async def test_what_could_never_fire_is_refused_and_not_stored(worker):
    limits = InputLimits(schedules_per_owner=1)
    async with worker(agent(), agent("b"), limits=limits) as helix:
        await helix.create_session("of-b", "b", owner="bob")
        for _ in range(2):
            await helix.schedules.create("only", "a", "go", every=DAY, owner="ada")
        for given, problem in [
            ({"id": ""}, "non-empty"),
            ({"id": ".."}, "reserved"),
            ({"agent": "absent"}, "no agent 'absent'"),
            ({"message": " "}, "needs content"),
            ({"message": "x" * 300_000}, "schedule_bytes"),
            ({"owner": "ada"}, "schedules_per_owner"),
            ({"overlap": "cancel"}, "one of skip, queue, allow"),
            ({"overlap": "allow", "session_id": "s"}, "one run at a time"),
            ({"session_id": "of-b"}, "belongs to agent 'b'"),
            ({"session_id": "of-b", "agent": "b", "owner": "eve"}, "no session"),
            ({"caller": {"name": 1}}, "not a valid User"),
        ]:
            with pytest.raises(HelixError, match=problem):
                valid = {"id": "s", "agent": "a", "message": "go", "every": DAY}
                await helix.schedules.create(**valid | given)

        assert [each.id for each in await helix.schedules.list()] == ["only"]
