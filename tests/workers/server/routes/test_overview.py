"""The overview's figures, whom they are for, and where they stop."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from helix_temporal import Agent, ErrorCode, HelixError, RateLimit, ToolContext, tool
from helix_temporal.core.errors import ProviderError
from helix_temporal.stores.overview import survey
from helix_temporal.stores.overview.periods import interval_starts
from helix_temporal.testing import call
from helix_workers.testing import in_process
from tests.support.apps.priced import Priced, root
from tests.support.waiting import Gate, eventually


@tool(approval=True)
def refund() -> str:
    return "refunded"


@tool(durable=True)
async def nap(ctx: ToolContext) -> str:
    await ctx.sleep(7 * 86_400)
    return "rested"


def obey(request):
    match request.messages[-1].text:
        case "fail":
            raise HelixError("No credit.", ErrorCode.PROVIDER_QUOTA_EXCEEDED)
        case "refund" | "nap" as name:
            return call(name)
        case "delegate":
            return call("subagent__clerk", message="refund")
    return "ok"


clerk = Agent("clerk", model=Priced(1, obey), tools=[refund])
desk = Agent("desk", model=Priced(1, obey), tools=[refund, nap], subagents=[clerk])


@pytest.fixture
def app(stack, clock, store_url):
    return lambda *agents: stack.enter_async_context(
        in_process(agents, clock=clock, store=store_url)
    )


async def turn(helix, agent, text, session_id, **options):
    return await (await helix.execute(agent, text, session_id=session_id, **options)).result()


async def overview(http, user="", **query):
    response = await http.get("/api/overview", params=query, headers={"x-user": user})
    assert response.status_code == 200, response.text
    return response.json()["activity"], response.json()["waits"]


def runs(activity):
    return sum((Counter(interval["runs"]) for interval in activity["intervals"]), Counter())


def costs(activity):
    return [each["usage"]["cost"] for each in activity["intervals"] if each["usage"]["requests"]]


async def test_spend_counts_once_through_children_rewinds_and_branches(app, site):
    helix = await app(root)
    http, session = await site(helix), helix.session("s")
    await turn(helix, "root", "go", "s")
    kept = (await session.checkpoints())[-1]
    await turn(helix, "root", "again", "s")
    await session.rewind(kept.id)
    await session.branch(session_id="b")
    await turn(helix, "root", "on the branch", "b")

    activity, _ = await overview(http)

    assert runs(activity) == {"completed": 5}
    usage = activity["usage"]
    assert (usage["cost"], usage["requests"], usage["unpriced_requests"]) == (1.02, 7, 1)
    assert activity["agents"] == [{"agent": "root", "usage": usage}]


async def test_what_a_companion_spends_while_its_parent_is_idle_counts_when_it_is_spent(
    app, site, clock
):
    gate = Gate()
    friend = Agent("friend", model=Priced(5, gate.then("thought")))
    spawn = call("companion__spawnAgent", agent="friend", name="bo", message="think")
    helix = await app(Agent("a", model=Priced(1, spawn, "ok", "ok"), companions=[friend]))
    http = await site(helix)
    await turn(helix, "a", "go", "s")
    await gate.reached()
    await clock.advance(600)
    gate.open()

    async def has_spent():
        return (await helix.session("s").info()).usage.cost >= 7

    await eventually(has_spent)
    await clock.advance(600)
    await turn(helix, "a", "more", "s")

    assert costs((await overview(http, period="hour"))[0])[-2:] == [5, 1]
    assert (await overview(http, period="hour"))[0]["usage"]["cost"] == 8


async def test_a_period_has_its_own_runs_and_a_failure_outlasts_its_rewind(app, site, clock):
    helix = await app(desk)
    http = await site(helix)
    await turn(helix, "desk", "hello", "old")
    await turn(helix, "desk", "hello", "quiet")
    await clock.advance(timedelta(days=3))
    await turn(helix, "desk", "fail", "old")
    await helix.session("old").rewind((await helix.session("old").checkpoints())[0].id)

    (day, _), (week, _) = await overview(http), await overview(http, period="week")

    assert (runs(day), costs(day), day["sessions"]) == ({"failed": 1}, [], 1)
    assert (runs(week), costs(week)) == ({"failed": 1, "completed": 2}, [2])
    [failures] = day["failures"]
    assert (failures["code"], failures["count"]) == ("provider_quota_exceeded", 1)
    assert [(r["session_id"], r["rolled_back"]) for r in failures["latest"]] == [("old", True)]


async def test_waits_are_counted_once_by_kind_and_age_whatever_the_period(app, site, clock):
    gate = Gate()
    slow = Agent("slow", model=Priced(1, gate.then("ok")), rate_limit=RateLimit(concurrent=1))
    helix = await app(desk, slow)
    http = await site(helix)
    [asked] = (await turn(helix, "desk", "delegate", "parent")).pending
    await turn(helix, "desk", "nap", "sleeper")
    await clock.advance(timedelta(hours=2))
    await turn(helix, "desk", "refund", "recent")
    await helix.execute("slow", "first")
    await gate.reached()
    await helix.execute("slow", "second", session_id="held")

    async def is_held():
        return (await helix.session("held").info()).throttled_since

    await eventually(is_held)
    kinds = {each["kind"]: each for each in (await overview(http, period="hour"))[1]["kinds"]}

    assert {kind: each["by_age"] for kind, each in kinds.items()} == {
        "approval": [1, 0, 0, 1, 0],
        "sleep": [0, 0, 0, 1, 0],
        "rate_limit": [1, 0, 0, 0, 0],
    }
    assert [w["session_id"] for w in kinds["approval"]["longest"]] == [asked.session_id, "recent"]
    assert kinds["sleep"]["longest"][0]["tool"] == "nap"
    gate.open()


async def test_a_run_that_waits_for_its_provider_is_a_wait_and_no_failure(serve, site):
    def overloaded(request):
        raise ProviderError("Busy.", ErrorCode.PROVIDER_OVERLOADED, retryable=True)

    helix = await serve(Agent("a", model=Priced(1, overloaded)), timing={"retry_delay": 60})
    await helix.execute("a", "go", session_id="s")

    async def is_backing_off():
        return (await helix.session("s").info()).backoff

    await eventually(is_backing_off)
    activity, waits = await overview(await site(helix))

    assert runs(activity) == {"running": 1}
    assert [(each["kind"], sum(each["by_age"])) for each in waits["kinds"]] == [("provider", 1)]


async def test_a_session_with_a_damaged_run_is_left_out_and_counted(app, site, store_url):
    helix = await app(desk)
    for session_id in ("sound", "damaged", "damaged"):
        await turn(helix, "desk", "hello", session_id)
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db, db:
        db.execute("UPDATE helix_records SET data = '{' WHERE kind = 'run' AND key LIKE '%damaged'")

    activity, _ = await overview(await site(helix))

    assert (runs(activity), activity["damaged"]) == ({"completed": 1}, 1)


async def test_each_reader_gets_the_figures_of_what_she_may_read(app, site):
    helix = await app(desk)
    await turn(helix, "desk", "delegate", "a", owner="ada", tags={"team": "red"})
    await turn(helix, "desk", "fail", "b", owner="bob", tags={"team": "blue"})
    await turn(helix, "desk", "refund", "c", owner="bob", tags={"team": "blue"})

    def authenticate(request):
        return request.headers["x-user"]

    def by_team(principal, action, session):
        return session is None or session.tags["team"] == principal.id

    owners = await site(helix, authenticate=authenticate)
    teams = await site(helix, authenticate=authenticate, authorize=by_team)

    for http, user in ((owners, "ada"), (teams, "red")):
        activity, waits = await overview(http, user)
        assert (runs(activity), activity["usage"]["cost"]) == ({"paused": 2}, 2)
        assert not activity["failures"]
        assert [w["agent"] for kind in waits["kinds"] for w in kind["longest"]] == ["clerk"]
    for http in (owners, teams):
        activity, waits = await overview(http, "eve")
        assert (runs(activity), activity["sessions"], waits["kinds"]) == ({}, 0, [])


async def test_it_says_when_it_is_cut_and_old_sessions_use_none_of_its_allowance(
    app, site, clock, monkeypatch
):
    helix = await app(desk)
    http = await site(helix)
    monkeypatch.setattr(survey, "MOST_RECORDS", 2)
    await turn(helix, "desk", "hello", "oldest")
    for name in "abc":
        await turn(helix, "desk", "refund", name)

    activity, waits = await overview(http)
    assert (activity["is_cut"], activity["sessions"], waits["is_cut"]) == (True, 2, True)

    await clock.advance(timedelta(hours=2))
    await turn(helix, "desk", "again", "oldest")
    activity, _ = await overview(http, period="hour")
    assert (activity["is_cut"], runs(activity)) == (False, {"completed": 1})


async def test_an_unknown_period_or_zone_is_refused(app, site):
    http = await site(await app(desk))
    for query in ({"period": "year"}, {"timezone": "Mars/Olympus"}, {"timezone": "../x"}):
        response = await http.get("/api/overview", params=query)
        assert response.json()["error"]["code"] == "validation_error"


def test_intervals_follow_the_readers_clock():
    now = datetime(2026, 10, 27, 12, 7, tzinfo=UTC)

    days = interval_starts("week", now, ZoneInfo("Europe/Paris"))
    hours = interval_starts("day", now, ZoneInfo("Asia/Kathmandu"))

    assert [(b - a) / timedelta(hours=1) for a, b in pairwise(days)] == [24, 24, 24, 24, 25, 24]
    assert days[-1] == datetime(2026, 10, 26, 23, tzinfo=UTC)
    assert hours[-1] == datetime(2026, 10, 27, 11, 15, tzinfo=UTC)
