"""A rate limit holds across workers, and a run that waits for it holds nothing."""

import asyncio
from uuid import uuid4

import pytest

from helix_temporal import Agent, Compaction, Limits, Message, RateLimit, tool
from helix_temporal.core.errors import ErrorCode, InvalidInputError, ProviderError
from helix_temporal.core.rules import permits
from helix_temporal.stores.rate_limits import limit_records
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker
from helix_workers.testing import in_process
from helix_workers.versions import code_version
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate, eventually
from tests.support.wire import CHAT, Hold, HttpError, Reply

both_placements = pytest.mark.parametrize("local", [False, True], ids=["activities", "local"])


class Turnstile(ScriptedModel):
    """Answers one request for each call of `let_through`, and notes the most at once."""

    def __init__(self):
        super().__init__(self._answer)
        self.now = self.most = 0
        self._turns = asyncio.Semaphore(0)

    async def _answer(self, request):
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            await self._turns.acquire()
        finally:
            self.now -= 1
        return "done"

    def let_through(self, count=1000):
        for _ in range(count):
            self._turns.release()

    @property
    def order(self):
        return [request.session_id for request in self.requests]


def failing(code=ErrorCode.PROVIDER_OVERLOADED, retryable=True):
    def fail(request):
        raise ProviderError("No.", code, retryable=retryable)

    return fail


async def stored_limits(helix):
    records = limit_records(helix.store.transactor.backend, helix.app)
    return [record async for record in records.newest_first()]


async def in_line(helix, count):
    async def has_so_many():
        return sum(len(each.state.waiters) for each in await stored_limits(helix)) == count

    await eventually(has_so_many)


async def line_up(helix, model, *names, agent="a"):
    """The first is asked, and the rest wait in this order. A name's first letter is its owner."""
    runs = []
    for waiting, name in enumerate(names):
        runs.append(await helix.execute(agent, "go", session_id=name, owner=name[0]))
        await eventually(lambda: model.requests)
        await in_line(helix, waiting)
    return runs


async def outputs(runs):
    return [(await run.result()).output for run in runs]


@pytest.mark.durable
@both_placements
async def test_owners_take_turns_under_a_limit_that_they_share(serve, local):
    model = Turnstile()
    helix = await serve(Agent("a", model=model, rate_limit=RateLimit(concurrent=1), local=local))
    runs = await line_up(helix, model, "x0", "x1", "x2", "x3", "y0")
    assert (await helix.session("y0").info()).throttled_since

    model.let_through()

    assert await outputs(runs) == ["done"] * 5
    assert (model.order, model.most) == (["x0", "x1", "y0", "x2", "x3"], 1)
    assert await stored_limits(helix) == []
    assert (await helix.session("y0").info()).throttled_since is None


async def test_each_owner_has_a_limit_of_her_own(serve):
    model = Turnstile()
    helix = await serve(Agent("a", model=model, rate_limit=RateLimit(concurrent=1, key="owner")))
    runs = await line_up(helix, model, "x0", "x1")

    runs.append(await helix.execute("a", "go", session_id="y0", owner="y"))

    await eventually(lambda: model.order == ["x0", "y0"])
    model.let_through()
    assert await outputs(runs) == ["done"] * 3


async def test_agents_given_one_limit_share_it_in_the_order_of_their_priorities(serve):
    model, limit = Turnstile(), RateLimit(concurrent=1)
    helix = await serve(
        Agent("a", model=model, rate_limit=limit),
        Agent("urgent", model=model, rate_limit=limit, priority=1),
        Agent("apart", model=ScriptedModel("done"), rate_limit=RateLimit(concurrent=1)),
    )
    runs = await line_up(helix, model, "x0", "x1")
    runs.append(await helix.execute("urgent", "go", session_id="u", owner="x"))
    await in_line(helix, 2)
    assert await outputs([await helix.execute("apart", "go")]) == ["done"]

    model.let_through()

    await outputs(runs)
    assert model.order == ["x0", "u", "x1"]


@both_placements
async def test_neither_a_tool_nor_a_child_keeps_its_step_s_permit(serve, local):
    gate, limit = Gate(), RateLimit(concurrent=1)

    async def linger() -> None:
        await gate.pass_through()

    child = Agent("x", model=ScriptedModel("done"), rate_limit=limit)
    model = ScriptedModel(call("linger"), call("subagent__x", message="go"), "over")
    helix = await serve(
        Agent("a", model=model, tools=[linger], subagents=[child], rate_limit=limit, local=local)
    )
    runs = [await helix.execute("a", "go") for _ in range(2)]

    await gate.reached(2)
    gate.open()

    assert await outputs(runs) == ["over"] * 2


@pytest.mark.durable
@on("sqlite")
async def test_stopped_and_deleted_runs_end_their_workflows_and_hold_nobody_up(serve, monkeypatch):
    monkeypatch.setattr(permits, "OFFER_SECONDS", 3600)
    model = Turnstile()
    helix = await serve(Agent("a", model=model, rate_limit=RateLimit(concurrent=1)))
    first, stopped, _, last = await line_up(helix, model, "x0", "x1", "x2", "x3")
    [record] = await helix.session("x1").runs()

    await stopped.interrupt()
    await helix.session("x2").delete()

    async def has_ended():
        return (await helix._dispatcher.engine.describe(record.workflow_id)).ended

    await eventually(has_ended)
    await first.interrupt()
    await eventually(lambda: model.order == ["x0", "x3"])
    model.let_through()
    assert await outputs([last]) == ["done"]


async def test_a_limit_on_time_ends_a_wait(serve):
    model = Turnstile()
    helix = await serve(Agent("a", model=model, rate_limit=RateLimit(concurrent=1)))
    _, waiting = await line_up(helix, model, "x0", "x1")

    await helix.session("x1").set_limits(Limits(time=0.2))

    assert (await waiting.result()).error.code == "framework_usage_limit"


@pytest.mark.durable
@pytest.mark.parametrize("key", ["app", "owner"])
async def test_erase_leaves_nothing_of_an_owner_in_a_limit(serve, key):
    model, limit = Turnstile(), RateLimit(concurrent=1, requests_per_minute=100, key=key)
    helix = await serve(Agent("a", model=model, rate_limit=limit))
    await line_up(helix, model, "x0", "x1", "x2")

    await helix.erase(owner="x")

    left = [(each.owner, each.state.waiters) for each in await stored_limits(helix)]
    assert left == ([(None, ())] if key == "app" else [])
    model.let_through()
    assert await outputs([await helix.execute("a", "go", owner="y")]) == ["done"]


@pytest.fixture
def on_clock(stack, clock):
    async def serve(*agents, **timing):
        serving = in_process(agents, clock=clock, timing=Timing(**timing))
        return await stack.enter_async_context(serving)

    return serve


def one_a_minute(model, **options):
    return Agent("a", model=model, rate_limit=RateLimit(requests_per_minute=1), **options)


async def test_no_minute_has_more_than_its_requests(on_clock, clock):
    model = ScriptedModel("done")
    helix = await on_clock(Agent("a", model=model, rate_limit=RateLimit(requests_per_minute=2)))
    runs = [await helix.execute("a", "go") for _ in range(5)]

    for asked in (2, 4):
        await in_line(helix, 5 - asked)
        await outputs(runs[:asked])
        await clock.advance(30)
        await in_line(helix, 5 - asked)
        assert len(model.requests) == asked
        await clock.advance(30)

    assert await outputs(runs) == ["done"] * 5

    async def is_cleared():
        await clock.advance(60)
        return not await stored_limits(helix)

    await eventually(is_cleared)


async def test_a_retry_is_counted_and_its_wait_uses_up_no_attempts_or_time(on_clock, clock):
    def flaky(request):
        return failing()(request) if request.attempt < 3 else "done"

    helix = await on_clock(
        one_a_minute(model := ScriptedModel(flaky)), model_attempts=3, retry_timeout=30
    )
    run = await helix.execute("a", "go")

    for asked in (1, 2):
        await in_line(helix, 1)
        assert len(model.requests) == asked
        await clock.advance(60)

    assert await outputs([run]) == ["done"]


@pytest.mark.parametrize("last", ["done", failing(ErrorCode.PROVIDER_AUTHENTICATION, False)])
async def test_each_fallback_waits_for_a_request_of_its_own(on_clock, clock, last):
    refused = failing(ErrorCode.PROVIDER_AUTHENTICATION, False)
    chain = [ScriptedModel(refused), ScriptedModel(refused), ScriptedModel(last)]
    helix = await on_clock(one_a_minute(chain[0], fallbacks=chain[1:]), model_attempts=1)
    run = await helix.execute("a", "go")

    for asked in ([1, 0, 0], [1, 1, 0]):
        await in_line(helix, 1)
        assert [len(model.requests) for model in chain] == asked
        await clock.advance(60)

    result = await run.result()
    assert (result.output or result.error.message[:20]) in ("done", "All 3 models failed.")
    assert [len(model.requests) for model in chain] == [1, 1, 1]


async def with_long_history(helix):
    rows = [Message.user("word " * 80), Message.assistant("word " * 80)] * 5
    await helix.create_session("s", "a", messages=rows)
    return await helix.execute("a", "go", session_id="s")


async def test_a_summary_is_counted_and_is_not_asked_for_again(on_clock, clock):
    model, summariser = ScriptedModel(lambda _: "done"), ScriptedModel(lambda _: "In short.")
    context = Compaction(1000, model=summariser)
    helix = await on_clock(one_a_minute(model, context=context), model_attempts=1)
    run = await with_long_history(helix)

    await in_line(helix, 1)
    assert (len(summariser.requests), len(model.requests)) == (1, 0)
    await clock.advance(60)

    assert await outputs([run]) == ["done"]
    assert (len(summariser.requests), len(model.requests)) == (1, 1)


@pytest.mark.full
async def test_the_requests_after_an_overflow_are_a_minute_apart_too(on_clock, clock):
    times = []

    def answer(request):
        times.append(clock.now().timestamp())
        return failing(ErrorCode.PROVIDER_CONTEXT_OVERFLOW, False)(0) if len(times) < 2 else "done"

    helix = await on_clock(one_a_minute(ScriptedModel(answer), context=Compaction(100_000)))
    result = asyncio.create_task((await with_long_history(helix)).result())

    async def has_ended():
        await clock.advance(1)
        return result.done()

    await eventually(has_ended)
    assert (result.result().output, len(times) > 2) == ("done", True)
    assert all(times[n + 1] - times[n] > 58 for n in range(len(times) - 1))


@pytest.mark.full
async def test_a_request_that_is_repeated_in_another_form_is_counted(on_clock, clock, wire):
    wire.script(HttpError(400, "Unsupported parameter: max_tokens"), "done")
    settings = {"max_tokens": 100}
    helix = await on_clock(one_a_minute(f"{CHAT}-{uuid4().hex}", model_settings=settings))
    run = await helix.execute("a", "go")

    async def awaits_a_second_request():
        states = [record.state for record in await stored_limits(helix)]
        return any(state.sent and state.permits[0].has_reserved for state in states)

    await eventually(awaits_a_second_request)
    assert wire.request_count == 1
    await clock.advance(60)

    assert (await outputs([run]), wire.request_count) == (["done"], 2)


async def test_a_jump_to_a_deadline_goes_through_the_minutes_before_it(on_clock, clock):
    @tool(client=True, timeout=3600)
    def ask() -> str: ...

    def wave() -> None: ...

    model = ScriptedModel(call("wave"), call("ask"), "done")
    helix = await on_clock(one_a_minute(model, tools=[wave, ask]))
    await helix.execute("a", "go")

    await asyncio.wait_for(clock.jump_to_deadline(), 30)

    await eventually(lambda: len(model.requests) == 3)


async def test_a_reconciler_brings_back_those_that_the_line_had_no_room_for(
    on_clock, clock, monkeypatch
):
    monkeypatch.setattr(permits, "MOST_WAITERS", 1)
    model = Turnstile()
    helix = await on_clock(Agent("a", model=model, rate_limit=RateLimit(concurrent=1)))
    runs = await line_up(helix, model, "x0", "x1")
    runs.append(await helix.execute("a", "go", session_id="x2", owner="x"))

    async def waits():
        return (await helix.session("x2").info()).throttled_since

    await eventually(waits)
    model.let_through()
    await outputs(runs[:2])
    await clock.advance(10)

    assert await outputs(runs) == ["done"] * 3


@pytest.mark.full
@needs_temporal
@on("sqlite")
@both_placements
async def test_a_waiter_holds_no_slot_and_migrates(services, client, stack, tmp_path, local):
    options = services | {"app": tmp_path.name, "timing": Timing(grace=0)}
    old, limit = Turnstile(), RateLimit(concurrent=1)
    versions = {
        "v1": [
            Agent("a", model=old, rate_limit=limit, local=local),
            Agent("free", model=ScriptedModel("done"), local=local),
        ],
        "v2": [Agent(name, model=ScriptedModel("new"), local=local) for name in ("a", "free")],
    }
    for version, agents in versions.items():
        worker = Worker(agents, version=version, max_concurrent_activities=2, **options)
        await stack.enter_async_context(worker)
    helix = await client(app=tmp_path.name)
    _, *waiting = await line_up(helix, old, "x0", "x1", "x2", "x3")
    assert await outputs([await helix.execute("free", "go")]) == ["done"]
    assert await helix.deploy.stuck() == []

    await helix.deploy.cutover("v2")
    await helix.deploy.drain("v1", migrate=True, timeout=0)

    assert await outputs(waiting) == ["new"] * 3


class Provider:
    """Holds each reply of the stand-in, and counts the requests that are under way."""

    def __init__(self, wire):
        self.holds, self.most = [], 0
        wire.script(self._answer)

    def _answer(self, request):
        self.holds.append(hold := Hold())
        self.most = max(self.most, len(self.open))
        return Reply("do", hold, "ne")

    @property
    def open(self):
        return [h for h in self.holds if not (h.is_released.is_set() or h.is_closed.is_set())]

    async def answer(self, count):
        """Answer so many, each only once two are under way, or the last."""
        for left in range(count, 0, -1):
            await eventually(lambda: len(self.open) >= min(left, 2))  # noqa: B023
            self.open[0].release()


@pytest.mark.full
@pytest.mark.parametrize("agent", ["a", "local"])
async def test_two_processes_share_a_limit(wire, fleet, client, agent):
    provider = Provider(wire)
    # One worker may get both permits. On DBOS, its other runs then need its third slot to line up.
    for _ in range(2):
        await fleet.start("limited", version="v1", max_concurrent_activities=3)
    helix = await client()
    runs = [await helix.execute(agent, "go") for _ in range(20)]
    await in_line(helix, 18)

    await provider.answer(20)

    assert await outputs(runs) == ["done"] * 20
    assert (provider.most, wire.request_count) == (2, 20)


@pytest.mark.full
@pytest.mark.parametrize("agent", ["a", "local"])
async def test_a_killed_worker_s_permits_come_back(wire, fleet, client, agent):
    provider, options = Provider(wire), {"version": "v1", "timing": {"heartbeat_timeout": 2}}
    doomed = await fleet.start("limited", **options)
    helix = await client()
    runs = [await helix.execute(agent, "go") for _ in range(6)]
    await in_line(helix, 4)
    await eventually(lambda: len(provider.open) == 2)
    await fleet.start("limited", **options)

    await fleet.kill(doomed)

    for hold in provider.holds[:2]:
        await hold.closed()
    await provider.answer(6)
    assert await outputs(runs) == ["done"] * 6
    assert (provider.most, wire.request_count) == (2, 8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concurrent": 0},
        {"concurrent": True},
        {"requests_per_minute": 1.5},
        {"concurrent": 1, "key": "tenant"},
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(options):
    with pytest.raises(InvalidInputError, match=r"(?i)rate ?limit"):
        RateLimit(**options)


@pytest.mark.parametrize(
    "options", [{"rate_limit": 5}, {"priority": 0}, {"priority": 6}, {"priority": "high"}]
)
def test_an_agent_refuses_other_things_in_their_place(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        Agent("a", model=ScriptedModel(), **options)


def test_a_limit_and_a_priority_are_part_of_the_version():
    limits = [
        RateLimit(concurrent=1),
        RateLimit(concurrent=2),
        RateLimit(concurrent=1, key="owner"),
    ]
    options = [{}, {"priority": 1}, *({"rate_limit": limit} for limit in limits)]

    assert len({code_version([Agent("a", model="test", **each)]) for each in options}) == 5
