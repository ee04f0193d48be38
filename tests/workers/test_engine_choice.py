"""An app moves between engines with its sessions, and has one engine at a time."""

import asyncio
from itertools import permutations

import pytest

from helix_temporal import Agent, HelixError, ToolContext, connect, sync, tool
from helix_temporal.core.deployment import Version
from helix_temporal.core.session.records import Route
from helix_temporal.engine.choice import ENGINES
from helix_temporal.engine.tenure import Tenure
from helix_temporal.stores.connection import open_store
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing, Worker, local
from tests.support.engines import OTHER_ENGINES, engine_options, marks_of
from tests.support.invariants import broken_invariants
from tests.support.looking import snapshot, turn
from tests.support.stores import STORES, in_full
from tests.support.waiting import Gate, eventually

TIMING = Timing(grace=0, retry_delay=0.01)
PAIRS = list(permutations(ENGINES, 2))

greeter = Agent("greeter", model=ScriptedModel(lambda request: "Hello."))


def pairs(default):
    cases = [
        pair if pair in default else pytest.param(*pair, marks=marks_of(*pair) or pytest.mark.full)
        for pair in PAIRS
    ]
    return pytest.mark.parametrize(("old", "new"), cases)


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def on(request, sqlite_url):
    """The options for an engine. All have the same store, which must be sound afterwards."""
    yield lambda engine: {**engine_options(engine, request), "store": sqlite_url}
    async with open_store({"store": sqlite_url}) as store:
        assert await broken_invariants(store) == []


async def refusal(opening):
    with pytest.raises(HelixError) as refused:
        async with opening:
            pass
    return refused.value


async def answer_of(helix, session_id):
    async def has_ended():
        return (await helix.session(session_id).info()).status in ("completed", "failed")

    await eventually(has_ended)
    return (await helix.session(session_id).messages())[-1].text


@pairs([("temporal", "process")])
async def test_sessions_that_wait_on_one_engine_go_on_with_the_next(old, new, on):
    effects, engine, moved = [], old, Gate()

    @tool(approval=True)
    async def refund(ctx: ToolContext) -> str:
        effects.append(f"refund on {engine}")
        return "refunded"

    async def remind():
        await moved.pass_through()
        effects.append(f"reminder on {engine}")

    @tool(durable=True)
    async def trial(ctx: ToolContext) -> str:
        await ctx.step("welcome", lambda: effects.append(f"welcome on {engine}"))
        await ctx.sleep(1)
        await ctx.step("remind", remind, idempotent=True)
        return "over"

    clerk = Agent("clerk", model=ScriptedModel(call("refund"), "Refunded."), tools=[refund])
    sales = Agent("sales", model=ScriptedModel(call("trial"), "Reminded."), tools=[trial])
    delegating = ScriptedModel(call("subagent__clerk", message="Refund it."), "Delegated.")
    boss = Agent("boss", model=delegating, subagents=[clerk])
    agents, pending = [clerk, boss, sales], {}

    async with local(agents, timing=TIMING, **on(old)) as helix:
        for agent in agents:
            [pending[agent.name]] = (await turn(helix, agent, session_id=agent.name)).pending
    engine = new
    moved.open()
    async with local(agents, timing=TIMING, **on(new)) as helix:
        for name in ("clerk", "boss"):
            await helix.session(name).approve(pending[name].call_id)
        answers = [await answer_of(helix, agent.name) for agent in agents]

    assert answers == ["Refunded.", "Delegated.", "Reminded."]
    assert sorted(effects) == [*[f"refund on {new}"] * 2, f"reminder on {new}", f"welcome on {old}"]


@pytest.mark.parametrize("version", [None, "v1"])
@pairs([])
async def test_a_run_in_flight_moves_there_and_back_and_repeats_no_tool(old, new, version, on):
    effects, gates = [], [Gate(), Gate()]

    @tool
    async def charge(order: int) -> str:
        effects.append(order)
        return "charged"

    script = call("charge", order=1), gates[0].then(call("charge", order=2)), gates[1].then("Done.")
    clerk = Agent("clerk", model=ScriptedModel(*script), tools=[charge])
    delegating = ScriptedModel(call("subagent__clerk", message="Charge both."), "Delegated.")
    boss = Agent("boss", model=delegating, subagents=[clerk])

    async with Worker([boss], version=version, timing=TIMING, **on(old)) as worker:
        await worker.client().execute(boss, "go", session_id="s")
        await gates[0].reached()
    gates[0].open()
    async with Worker([boss], version=version, timing=TIMING, **on(new)):
        await gates[1].reached()
    gates[1].open()
    async with Worker([boss], version=version, timing=TIMING, **on(old)) as worker:
        assert await answer_of(worker.client(), "s") == "Delegated."

    assert effects == [1, 2]


@pairs([("process", "temporal")])
async def test_a_second_engine_is_refused_to_workers_and_clients(old, new, on):
    async with local([greeter], timing=TIMING, **on(old)) as helix:
        await turn(helix, greeter)
        before = await snapshot(helix), await helix.store.deployments.load(helix.app)

        for opening in (Worker([greeter], **on(new)), connect(**on(new))):
            error = await refusal(opening)
            assert error.code == "framework_wrong_engine"
            assert f"--engine {old}" in error.message

        assert (await snapshot(helix), await helix.store.deployments.load(helix.app)) == before
        async with local([greeter], timing=TIMING, app="another", **on(new)) as other:
            assert (await turn(other, greeter, session_id="t")).output == "Hello."


async def test_a_client_that_connected_before_a_move_changes_nothing(on, monkeypatch):
    monkeypatch.setattr("helix_temporal.engine.tenure.TRUST", 0)
    async with (
        connect(**on("temporal")) as early,
        Worker([greeter], timing=TIMING, **on("process")),
    ):
        with pytest.raises(HelixError, match="runs on the process engine, not on Temporal"):
            await early.execute("greeter", "Hi", session_id="s")
        assert await early.sessions() == []


@pytest.mark.parametrize("kind", STORES)
async def test_of_workers_that_start_at_once_only_one_engines_get_the_app(kind, request):
    async def start(store, engine, worker):
        tenure = Tenure(store, "app", ENGINES[engine])
        await tenure.take()
        await store.leases.renew(worker, 60)
        await tenure.join(worker)
        return engine

    async with open_store({"store": request.getfixturevalue(f"{kind}_url")}) as store:
        starts = [start(store, name, f"{name}{n}@queue") for n in range(3) for name in ENGINES]
        outcomes = await asyncio.gather(*starts, return_exceptions=True)

    assert len({each for each in outcomes if isinstance(each, str)}) == 1
    assert {e.code for e in outcomes if not isinstance(e, str)} == {"framework_wrong_engine"}


async def test_a_worker_that_froze_while_its_app_moved_stops(on, monkeypatch):
    monkeypatch.setattr("helix_temporal.engine.tenure.WATCH_INTERVAL", 0.01)
    monkeypatch.setattr("helix_temporal.engine.tenure.TRUST", 0)

    async def looks_dead(queue):
        return False

    async with Worker([greeter], timing=TIMING, **on("process")) as worker:
        async with open_store({"store": on("process")["store"]}) as store:
            store.leases.is_served = looks_dead
            await Tenure(store, worker.app, ENGINES["dbos"]).take()
        with pytest.raises(HelixError, match="runs on DBOS"):
            await worker.wait()


async def test_the_first_releases_workers_count_as_temporals(on):
    routes = {"greeter": Route(version="v1", task_queue="queue")}
    async with open_store({"store": on("process")["store"]}) as store:
        await store.deployments.register("default", Version(name="v1", named=True, routes=routes))
        await store.leases.renew("old@queue", 60)

        assert "live workers on Temporal" in str(await refusal(Worker([greeter], **on("process"))))
        assert "runs on Temporal" in str(await refusal(connect(**on("process"))))


@pytest.mark.parametrize("engine", OTHER_ENGINES)
@pytest.mark.parametrize(
    ("agent", "options", "named"),
    [
        (Agent("own", model=ScriptedModel("Hi."), workflow="Loop"), {}, "agent 'own'"),
        (greeter, {"workflows": [object]}, "`workflows`"),
        (greeter, {"activities": [print]}, "`activities`"),
        (greeter, {"temporal": "localhost:7233"}, "'temporal'"),
        (greeter, {"namespace": "n"}, "'namespace'"),
        (greeter, {"tls": True}, "'tls'"),
        (greeter, {"api_key": "key"}, "'api_key'"),
        (greeter, {"codec": object()}, "'codec'"),
    ],
)
def test_what_needs_temporal_is_refused_where_it_is_given(engine, agent, options, named):
    with pytest.raises(HelixError, match=named) as refused:
        Worker([agent], engine=engine, **options)
    assert refused.value.code == "framework_needs_temporal"


@pytest.mark.parametrize("engine", ["temporal", "process"])
async def test_dbos_s_option_is_refused_on_another_engine(engine):
    options = {"engine": engine, "dbos": "sqlite:///dbos.db"}

    with pytest.raises(HelixError, match="--engine dbos"):
        Worker([greeter], **options)
    assert (await refusal(connect(**options))).code == "validation_error"


async def test_an_unreachable_dbos_database_is_not_blamed_on_temporal(sqlite_url, closed_port):
    opening = connect(engine="dbos", dbos=f"postgresql://{closed_port}/x", store=sqlite_url)

    assert (await refusal(opening)).code == "framework_engine_unavailable"


async def test_another_engines_client_has_no_temporal(on):
    async with connect(**on("process")) as helix:
        with pytest.raises(HelixError) as refused:
            _ = helix.temporal
    assert refused.value.code == "framework_needs_temporal"


@pytest.mark.parametrize("engine", ["process", in_full("dbos")])
async def test_the_sync_client_takes_its_engine_from_the_environment(engine, on, monkeypatch):
    options = on(engine)
    monkeypatch.setenv("HELIX_ENGINE", options.pop("engine"))

    def ask():
        with sync.connect(**options) as helix:
            return helix.execute("greeter", "Hi").result().output

    async with Worker([greeter], timing=TIMING, **options):
        assert await asyncio.to_thread(ask) == "Hello."
