"""Limits on tokens, cost, tool calls and time end a run, which goes on once they are raised."""

from dataclasses import replace
from datetime import timedelta

import pytest

from helix_temporal import Agent, HelixError, Limits, Usage, tool
from helix_temporal.core.errors import ProviderError
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import pause, results, transcript, turn
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate


class Metered(ScriptedModel):
    """Each request takes 100 tokens and 10 cents."""

    usage = Usage(requests=1, input_tokens=90, output_tokens=10, cost=0.1)

    async def stream(self, request, on_delta):
        return replace(await super().stream(request, on_delta), usage=self.usage)


@tool(client=True)
def ask() -> str: ...


def agent(*script, name="a", ran=None, **options):
    def work() -> None:
        (ran if ran is not None else []).append(name)

    return Agent(name, model=Metered(*script), **{"tools": [work, ask]} | options)


@pytest.mark.parametrize(
    ("limits", "said"),
    [(Limits(tokens=300), "300 of 300"), (Limits(cost=0.3), "$0.3000 of $0.3000")],
)
async def test_a_limit_passed_mid_turn_fails_the_run_which_goes_on_once_it_is_raised(
    serve, limits, said
):
    ran = []
    helix = await serve(a := agent(*[call("work")] * 5, "done", ran=ran, limits=limits))
    session = helix.session("s")

    error = (await turn(helix, "a")).error
    assert (error.code, error.retryable) == ("framework_usage_limit", False)
    assert said in error.message
    assert (await (await session.retry()).result()).error.code == error.code
    assert len(a.model.requests) == 3

    await session.set_limits(Limits(tokens=10_000))
    assert (await (await session.retry()).result()).output == "done"
    assert (len(ran), len(a.model.requests)) == (5, 6)


async def test_calls_that_would_pass_the_limit_are_answered_and_none_runs(serve):
    ran, script = [], (call("work"), [call("work")] * 2, call("work"), "done")
    helix = await serve(agent(*script, ran=ran, limits=Limits(tool_calls=2)))

    result = await turn(helix, "a")

    assert (result.error.code, result.usage.tool_calls) == ("framework_usage_limit", 1)
    assert [r.error_code for r in await results(helix)] == [None, "not_executed", "not_executed"]
    assert (await (await helix.session("s").retry()).result()).output == "done"
    assert len(ran) == 2


@on("sqlite")
@pytest.mark.parametrize(("per", "third"), [("turn", "completed"), ("session", "failed")])
async def test_a_limit_counts_per_turn_or_per_session(serve, per, third):
    helix = await serve(agent(lambda request: "hi", limits=Limits(tokens=200, per=per)))

    statuses = [(await turn(helix, "a")).status for _ in range(3)]

    assert statuses == ["completed", "completed", third]


@on("sqlite")
async def test_tokens_count_on_across_a_wait_and_its_time_doesn_t(serve):
    limits = Limits(tokens=200, time=timedelta(hours=1))
    helix = await serve(agent(call("ask"), call("work"), "never", limits=limits))
    session, [call_id] = await pause(helix)
    clock = helix.store.transactor.clock
    helix.store.transactor.clock = lambda: clock() + timedelta(days=1)

    result = await (await session.submit_tool_result(call_id, result="yes")).run.result()

    assert "limit on tokens" in result.error.message


async def test_a_child_stops_at_its_parent_s_limit_and_so_does_the_parent(serve):
    child = agent(lambda request: call("work"), name="x")
    script = call("subagent__x", message="go"), "never"
    helix = await serve(agent(*script, subagents=[child], limits=Limits(tokens=400)))

    result = await turn(helix, "a")

    assert (result.error.code, result.usage.total_tokens) == ("framework_usage_limit", 400)
    assert len(child.model.requests) == 3
    assert (await transcript(helix))[-1] == "subagent__x -> child_failed"


@pytest.mark.durable
@pytest.mark.parametrize("where", ["model", "tool"])
async def test_the_time_limit_cuts_a_request_or_a_tool_short(serve, where):
    gate = Gate()
    first = gate.then("late") if where == "model" else call("pass_through")
    helix = await serve(agent(first, tools=[gate.pass_through], limits=Limits(time=3600)))
    run = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    await helix.session("s").set_limits(Limits(time=0))

    assert "limit on time" in (await run.result()).error.message
    assert [r.error_code for r in await results(helix)] == ["outcome_unknown"] * (where == "tool")


@on("sqlite")
async def test_a_cost_limit_is_never_left_unchecked_for_want_of_a_price(serve):
    a = agent("hi", limits=Limits(cost=5, per="session"))
    a.model.usage = Usage(requests=1, unpriced_requests=1)
    helix = await serve(a)

    assert "price is not known" in (await turn(helix, "a")).error.message
    a.model.usage = Metered.usage
    assert (await (await helix.session("s").retry()).result()).output == "hi"


async def test_a_child_s_calls_at_its_parent_s_limit_fail_the_parent_too(serve):
    child = agent(lambda request: call("work"), name="x")
    script = call("subagent__x", message="go"), "done"
    helix = await serve(agent(*script, subagents=[child], limits=Limits(tool_calls=2)))

    result = await turn(helix, "a")

    assert (result.error.code, result.usage.requests) == ("framework_usage_limit", 3)
    assert (await (await helix.session("s").retry()).result()).output == "done"


@on("sqlite")
async def test_a_retry_grants_no_fresh_time_and_a_branch_keeps_its_limits(serve):
    gate = Gate()
    helix = await serve(agent(gate.then("never")))
    await helix.store.create_session("s", "a")
    await helix.session("s").set_limits(Limits(time=0.3))
    await turn(helix, "a")
    asked = gate.arrivals

    assert (await (await helix.session("s").retry()).result()).status == "failed"
    assert gate.arrivals == asked
    await helix.session("s").branch(session_id="copy")
    assert "limit on time" in (await turn(helix, "a", session_id="copy")).error.message


@on("sqlite")
@needs_temporal
async def test_a_provider_s_long_wait_ends_at_the_time_limit(serve):
    def busy(request):
        raise ProviderError("Later.", retryable=True, retry_after=3000)

    helix = await serve(agent(busy, limits=Limits(time=0.3)))

    assert "limit on time" in (await turn(helix, "a")).error.message


@pytest.mark.parametrize(
    "bad", [{"tokens": -1}, {"tokens": 1.5}, {"cost": float("nan")}, {"time": "1h"}, {"per": "day"}]
)
def test_a_limit_that_makes_no_sense_is_refused(bad):
    with pytest.raises(HelixError) as raised:
        Limits(**bad)

    assert raised.value.code == "validation_error"
