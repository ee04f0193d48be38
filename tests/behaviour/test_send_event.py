"""Events that durable tools wait for: who gets which, in races, after crashes and rewinds."""

import asyncio
from datetime import timedelta

import pytest

from helix_temporal import Agent, Helix, HelixError, InputLimits, SentEvent, SessionStore
from helix_temporal.core.messages import Output
from helix_temporal.engine.dispatcher import Dispatcher
from helix_temporal.engine.mail import Mail
from helix_temporal.stores.connection import open_store
from helix_temporal.stores.mailboxes import Address, Mailboxes
from helix_temporal.testing import call
from helix_workers.testing import InProcessEngine, in_process
from tests.support.apps.payments import collect, got, script, shop, start
from tests.support.stores import STORES, Faulty, in_full, on
from tests.support.waiting import Gate, eventually

DAY = 86_400
KEPT, REPEAT = SentEvent(status="kept"), SentEvent(status="repeat")


clerk = Agent("clerk", model=script(call("collect")), tools=[collect])
office = Agent("office", model=script(call("subagent__clerk", message="go")), subagents=[clerk])


def woke(*sessions):
    return SentEvent(status="delivered", woken=sessions)


async def waits(helix, session_id="s"):
    """Whether a session comes to rest in its mailbox, with nothing in it to take."""

    async def at_rest():
        record = await helix.store.transactor.load(session_id)
        return record if not (record.is_executing or record.unregistered_waits) else None

    return bool((await eventually(at_rest)).head.event_waits)


async def mailboxes(helix):
    records = Mailboxes(helix.store.transactor, helix.app).records
    return [box async for box in records.newest_first()]


async def suspension(session):
    return next(c.id for c in await session.checkpoints() if c.kind == "suspension")


async def nothing(*_):
    """Stands for the work of a process that was killed just before it."""


@pytest.fixture
async def helix(store_url, clock):
    async with in_process([shop, office], clock=clock, store=store_url) as helix:
        yield helix


@pytest.mark.durable
async def test_an_event_wakes_every_session_that_waits_for_its_key(serve, client):
    helix, sender = await serve(shop), await client()
    assert (await start(helix, "a")).status.is_suspended
    await start(helix, "b")

    assert await sender.send_event("other", 1) == KEPT
    assert await sender.send_event("paid", {"amount": 5}) == woke("a", "b")

    assert await got(helix, "a") == await got(helix, "b") == [{"amount": 5}]


@pytest.mark.parametrize("data", [None, "5", "", "\x00\ud800", [1.5, {"a": None}]])
@on("sqlite")
async def test_an_event_that_is_there_suspends_nothing(helix, data):
    assert await helix.send_event("paid", data) == KEPT

    assert (await start(helix)).status == "completed"
    [_, _, result, _] = await helix.session("s").messages()
    assert result.result.value == [data]


@on("sqlite")
async def test_an_event_reaches_only_its_owners_sessions(helix):
    for owner in ("ada", "bob", None):
        await start(helix, str(owner), owner=owner)

    assert await helix.send_event("paid", 0, owner="eve") == KEPT
    assert await helix.send_event("paid", 1, owner="ada") == woke("ada")
    assert await helix.send_event("paid", 1) == woke("None")
    assert await waits(helix, "bob")


@on("sqlite")
async def test_a_repeat_is_applied_once_and_a_loop_gets_events_in_order(helix):
    await start(helix, times=3)

    assert await helix.send_event("paid", {"a": 1, "b": 2}) == woke("s")
    assert await helix.send_event("paid", {"b": 2, "a": 1}) == REPEAT
    await helix.send_event("paid", {"a": 1, "b": 2}, idempotency_key="second")
    assert await helix.send_event("paid", {"a": 1, "b": 2}, idempotency_key="second") == REPEAT
    with pytest.raises(HelixError, match="other data"):
        await helix.send_event("paid", 9, idempotency_key="second")
    await helix.send_event("paid", 3)

    assert await got(helix) == [{"a": 1, "b": 2}, {"a": 1, "b": 2}, 3]


@on("sqlite")
async def test_a_used_event_goes_to_a_call_that_had_begun_and_to_no_later_one(helix, clock):
    await start(helix, "sleeper", sleep=3 * DAY)
    await start(helix, "first")
    await helix.send_event("paid", 1)
    await got(helix, "first")

    await clock.advance(3 * DAY)
    await start(helix, "tomorrow")
    await start(helix, "first")

    assert await got(helix, "sleeper") == [1]
    assert await waits(helix, "tomorrow")
    assert await waits(helix, "first")


@on("sqlite")
async def test_two_calls_of_a_step_get_an_event_each(serve):
    both = Agent("both", model=script([call("collect"), call("collect")]), tools=[collect])
    helix = await serve(both)
    await helix.send_event("paid", 1)
    await start(helix, agent=both)
    await helix.send_event("paid", 2)

    await got(helix)

    results = [m.result.value for m in await helix.session("s").messages() if m.result]
    assert sorted(results) == [[1], [2]]


@pytest.mark.durable
@on("sqlite")
async def test_an_event_reaches_a_call_whose_sibling_is_still_running(serve):
    gate = Gate()
    calls = [call("pass_through"), call("collect")]
    busy = Agent("busy", model=script(calls), tools=[gate.pass_through, collect])
    helix = await serve(busy)
    await helix.execute(busy, "go", session_id="s")

    async def is_waiting():
        return (await helix.store.transactor.load("s")).head.event_waits

    await eventually(is_waiting)
    assert await helix.send_event("paid", 1) == woke("s")
    gate.open()

    assert await got(helix) == [1]


@on("sqlite")
async def test_an_event_is_kept_for_thirty_days(helix, clock):
    await helix.send_event("paid", 1)
    await clock.advance(timedelta(days=29))
    assert await helix.send_event("paid", 1) == REPEAT

    await clock.advance(timedelta(days=1))

    assert await mailboxes(helix) == []
    assert await helix.send_event("paid", 1) == KEPT


@on("sqlite")
async def test_a_wait_costs_nothing_and_leaves_its_mailbox_when_it_closes(helix, clock):
    for name in ("cancelled", "deleted", "dropped"):
        await start(helix, name)
        assert await waits(helix, name)
        assert (await helix.store.transactor.load(name)).due_at is None

    await helix.session("cancelled").cancel()
    await helix.session("deleted").delete()
    await helix.store.delete_session("dropped")  # The store alone tells no mailbox.

    [box] = await mailboxes(helix)
    assert [waiter.session_id for waiter in box.waiters] == ["dropped"]
    await clock.advance(timedelta(days=30))
    assert await mailboxes(helix) == []


@on("sqlite")
async def test_a_rewind_or_an_edit_lets_the_wait_have_the_event_again(helix, clock):
    await start(helix)
    await helix.send_event("paid", 1)
    await got(helix)
    session = helix.session("s")
    await clock.advance(DAY)

    await session.rewind(await suspension(session))
    assert await got(helix) == [1]
    await session.resume(from_checkpoint=await suspension(session))
    assert await got(helix) == [1]
    assert (await (await session.edit(0, "{}")).result()).output == "[1]"

    await start(helix)
    assert await waits(helix)


@on("sqlite")
async def test_a_branch_waits_too(helix):
    await start(helix)
    session = helix.session("s")
    await session.branch(session_id="before")

    assert await helix.send_event("paid", 1) == woke("before", "s")
    await got(helix)
    await session.branch(await suspension(session), session_id="after")

    assert await got(helix, "before") == await got(helix, "after") == [1]


@on("sqlite")
async def test_a_child_waits_and_the_child_that_replaces_it_gets_its_event(helix, clock):
    await start(helix, agent=office, owner="ada")
    await helix.session("s").branch(session_id="branch")

    assert len((await helix.send_event("paid", 1, owner="ada")).woken) == 2
    assert await got(helix) == await got(helix, "branch") == [1]

    await clock.advance(DAY)
    assert (await (await helix.session("s").edit(0, "again")).result()).output == "[1]"
    assert (await start(helix, agent=office)).status.is_suspended


@pytest.mark.durable
async def test_a_timer_ends_a_wait_and_a_later_event_is_kept(serve):
    helix = await serve(shop)
    await start(helix, timeout=0.05)

    assert await got(helix) == ["timeout"]
    assert await mailboxes(helix) == []
    assert await helix.send_event("paid") == KEPT


@on(*STORES)
async def test_the_time_of_sending_decides_though_sender_and_workers_die(store_url, clock):
    async with in_process([shop], clock=clock, store=store_url) as helix:
        await start(helix, "in time", timeout=2 * DAY)
        await start(helix, "too late", timeout=DAY / 2)
        assert await waits(helix, "in time")
        assert await waits(helix, "too late")
    await clock.advance(DAY)
    async with open_store({"store": store_url}) as store:
        store.transactor.clock = clock.now
        boxes = Mailboxes(store.transactor, helix.app)
        await boxes.post(Address(key="paid"), "id", Output.holding(1), None)
    await clock.advance(40 * DAY)

    async with in_process([shop], clock=clock, store=store_url) as helix:
        assert await got(helix, "in time") == [1]
        assert await got(helix, "too late") == ["timeout"]


@pytest.mark.parametrize("commits", range(1, 5))
@on("sqlite")
async def test_a_worker_finishes_for_a_sender_that_dies_after_any_commit(
    clock, store_url, stack, commits
):
    engine, backend = InProcessEngine(), Faulty(store_url)
    serving = in_process([shop], clock=clock, store=store_url, engine=engine)
    helix = await stack.enter_async_context(serving)
    store = await stack.enter_async_context(SessionStore(backend))
    sender = Helix(Dispatcher(engine, store, helix.app, helix._dispatcher.router._pinned))
    await start(helix)
    assert await waits(helix)
    backend.calls.clear()

    def die(landed, writes):
        if backend.calls["commit"] == commits:
            sending.cancel()
            raise asyncio.CancelledError
        return landed

    backend.after["commit"] = die
    await asyncio.wait([sending := asyncio.create_task(sender.send_event("paid", 1))])
    assert sending.cancelled()
    await clock.advance(6)

    assert await got(helix) == [1]
    assert (await mailboxes(helix))[0].waiters == ()


@pytest.mark.full
async def test_an_event_wakes_a_session_whose_worker_was_killed(fleet, client):
    worker, helix = await fleet.start("payments"), await client()
    await start(helix, timeout=DAY)
    await fleet.kill(worker)

    assert await helix.send_event("paid", 1) == woke("s")
    await fleet.start("payments")

    assert await got(helix) == [1]


@on("sqlite")
async def test_a_reconciler_registers_a_wait_whose_worker_died(helix, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Mail, "claim", nothing)
        patch.setattr(Mail, "follow_up", nothing)
        await start(helix)
        assert await helix.send_event("paid", 1) == KEPT

    await clock.advance(5)
    await helix.send_event("paid", 2)

    assert await got(helix) == [1]


@on("sqlite")
@pytest.mark.parametrize("lost", [1, 2], ids=["of the session", "of the mailbox"])
async def test_a_reconciler_delivers_in_one_visit_though_an_acknowledgement_is_lost(
    store_url, clock, monkeypatch, lost
):
    def lose(landed, writes):
        if backend.calls["commit"] == lost:
            raise ConnectionResetError("the acknowledgement was lost")
        return landed

    async with in_process([shop], clock=clock, store=(backend := Faulty(store_url))) as helix:
        with monkeypatch.context() as patch:
            patch.setattr(Mail, "claim", nothing)
            patch.setattr(Mail, "follow_up", nothing)
            await start(helix)
            await helix.send_event("paid", 1)
        backend.calls.clear()
        backend.after["commit"] = lose

        await clock.advance(5)

        assert not (await helix.store.transactor.load("s")).head.event_waits
        assert await got(helix) == [1]


def lose_every_third_acknowledgement(backend):
    def lose(landed, writes):
        if landed and backend.calls["commit"] % 3 == 0:
            raise ConnectionResetError("the acknowledgement was lost")
        return landed

    backend.after["commit"] = lose


@pytest.mark.durable
@pytest.mark.parametrize(("rounds", "loses_acknowledgements"), [(2, False), in_full(12, True)])
async def test_sends_race_a_wait_and_each_other(
    serve, client, store_url, rounds, loses_acknowledgements
):
    backends = [Faulty(store_url) for _ in range(3)]
    helix = await serve(shop, store=backends[0])
    senders = [await client(store=backend) for backend in backends[1:]]
    for backend in backends if loses_acknowledgements else ():
        lose_every_third_acknowledgement(backend)

    async def race(owner):
        await helix.execute(shop, '{"times": 3}', session_id=owner, owner=owner)
        sends = [each.send_event("paid", n, owner=owner) for n in range(3) for each in senders]
        statuses = [sent.status for sent in await asyncio.gather(*sends)]
        box = await helix._dispatcher.mail.boxes.get(Address(owner=owner, key="paid"))
        assert statuses.count("repeat") == 3
        assert await got(helix, owner) == [event.data.value for event in box.events]

    await asyncio.gather(*(race(f"owner {n}") for n in range(rounds)))
    for backend in backends:
        backend.after.clear()


@pytest.mark.durable
async def test_an_event_that_races_a_timeout_is_either_delivered_or_kept(serve, client):
    helix, sender = await serve(shop), await client()
    mail = helix._dispatcher.mail

    async def race(owner, turns):
        await start(helix, owner, owner=owner, timeout=DAY)
        assert await waits(helix, owner)
        record = await helix.store.transactor.load(owner)

        async def fire():
            for _ in range(turns):
                await helix.store.transactor.load(owner)
            await mail.attend(record, fired=[record.opening_count])

        await asyncio.gather(sender.send_event("paid", 1, owner=owner), fire())
        if (first := await got(helix, owner)) == ["timeout"]:
            await start(helix, f"next of {owner}", owner=owner)
            first = await got(helix, f"next of {owner}")
        assert first == [1]

    await asyncio.gather(*(race(f"owner {turns}", turns) for turns in range(4)))


@on(*STORES)
async def test_erasing_an_owner_takes_their_events(helix):
    await start(helix, owner="ada")
    await helix.send_event("address", "1 Main St", owner="ada")
    await helix.send_event("address", "2 Side St", owner="bob")

    assert (await helix.erase(owner="ada")).events == 1
    assert [box.owner for box in await mailboxes(helix)] == ["bob"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"key": ""}, "key must be a non-empty string"),
        ({"key": "k" * 201}, "id_bytes"),
        ({"key": "k", "owner": ""}, "owner must be"),
        ({"key": "k", "idempotency_key": 7}, "idempotency key must be"),
        ({"key": "k", "data": object()}, "can't be written as JSON"),
        ({"key": "k", "data": "é" * 51}, "event_bytes"),
        ({"key": "full", "data": 2}, "mailbox_bytes"),
    ],
)
async def test_a_bad_event_is_refused_and_changes_nothing(arguments, problem):
    async with in_process([shop], limits=InputLimits(event_bytes=100, mailbox_bytes=500)) as helix:
        await helix.send_event("full", 1)
        before = await mailboxes(helix)

        with pytest.raises(HelixError, match=problem):
            await helix.send_event(**arguments)

        assert await mailboxes(helix) == before
