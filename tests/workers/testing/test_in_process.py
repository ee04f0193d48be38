"""The test kit. The rules that its runner shares with Temporal are in tests/behaviour."""

import asyncio
import sys
from contextvars import ContextVar
from datetime import timedelta

import pytest
from temporalio import workflow

from helix_temporal import Agent, HelixError, tool
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Timing
from helix_workers.testing import in_process
from helix_workflows import run_turn, turn_loop
from tests.support.commands import finished
from tests.support.howtos import python_blocks
from tests.support.looking import pause, results, transcript, turn
from tests.support.waiting import Gate, eventually


@tool(client=True, timeout=timedelta(days=1))
def soon() -> str: ...


@tool(client=True, timeout=timedelta(days=30))
def later() -> str: ...


def desk(*steps, name="a", tools=(soon, later), **options):
    return Agent(name, model=ScriptedModel(*steps, "done"), tools=list(tools), **options)


async def waiting(helix):
    return [pending.name for pending in (await helix.session("s").info()).pending]


async def test_the_how_to_passes_in_a_project_with_no_pytest_settings(tmp_path):
    (tmp_path / "test_billing.py").write_text("\n\n".join(python_blocks("start/testing.md")))

    run = await finished(sys.executable, "-m", "pytest", "-q", cwd=tmp_path)

    assert "5 passed" in run.out, run


async def test_the_plugin_loads_nothing_else_of_helix_or_temporal(tmp_path):
    code = "import sys, helix_workers.testing.fixtures; print(*sys.modules)"

    loaded = (await finished(sys.executable, "-c", code, cwd=tmp_path)).out.split()

    assert {name for name in loaded if name.startswith(("helix", "temporalio", "pydantic"))} == {
        "helix_temporal",
        "helix_temporal.lazy_exports",
        "helix_workers",
        "helix_workers.testing",
        "helix_workers.testing.fixtures",
    }


async def test_the_clock_times_out_only_the_calls_that_are_due(helix_serve, helix_clock, caplog):
    helix = await helix_serve(desk([call("soon"), call("later")]))
    session, _ = await pause(helix)

    await helix_clock.advance(timedelta(hours=23))
    assert await waiting(helix) == ["soon", "later"]
    await helix_clock.advance(3600)
    assert await waiting(helix) == ["later"]
    deadline = await helix_clock.jump_to_deadline()

    assert (await (await session.run()).result()).output == "done"
    assert (deadline - (await session.info()).created_at).days == 30
    assert [result.error_code for result in await results(helix)] == ["timeout", "timeout"]
    assert "No worker" not in caplog.text


async def test_a_jump_waits_for_a_child_that_is_yet_to_set_its_deadline(helix_serve, helix_clock):
    child = desk(call("later"), name="b")
    helix = await helix_serve(desk(call("subagent__b", message="ask"), subagents=[child]))
    await helix.execute("a", "go", session_id="s")

    await helix_clock.jump_to_deadline()

    await eventually(lambda: helix.sessions(agent="a", status="completed"))
    assert child.model.requests[-1].messages[-1].result.error_code == "timeout"


async def test_a_jump_finds_a_deadline_that_an_earlier_runner_set(sqlite_url, helix_clock):
    agent = desk(call("later"))
    async with in_process([agent], store=sqlite_url) as helix:
        await pause(helix)

    async with in_process([agent], store=sqlite_url, clock=helix_clock) as helix:
        await helix_clock.jump_to_deadline()

        assert (await (await helix.session("s").run()).result()).output == "done"


async def test_a_jump_with_no_deadline_is_refused(helix_serve, helix_clock):
    await (await helix_serve(desk())).execute("a", "go")

    with pytest.raises(HelixError, match="No call is waiting"):
        await helix_clock.jump_to_deadline()


@pytest.mark.parametrize("by", [-1, float("nan"), float("inf"), "1h", timedelta.max])
async def test_the_clock_only_goes_forward_and_not_for_ever(helix_clock, by):
    with pytest.raises(HelixError, match="goes forward"):
        await helix_clock.advance(by)


async def test_a_retry_does_not_wait_for_its_backoff(helix_serve):
    def overloaded(request):
        raise ProviderError(
            "Busy.", ErrorCode.PROVIDER_RATE_LIMITED, retryable=True, retry_after=3600
        )

    helix = await helix_serve(agent := Agent("a", model=ScriptedModel(overloaded)))

    assert (await turn(helix, "a")).error.code == "provider_rate_limited"
    assert len(agent.model.requests) == 8


async def test_a_tool_with_a_task_queue_runs_in_place_without_its_caller_s_context(helix_serve):
    user = ContextVar("user", default="nobody")

    @tool(task_queue="gpu")
    async def whoami() -> str:
        return user.get()

    helix = await helix_serve(desk(call("whoami"), tools=[whoami]))
    user.set("ada")

    await turn(helix, "a")

    assert (await transcript(helix))[2:] == ["whoami -> nobody", "assistant: done"]


async def test_a_script_that_fails_the_test_ends_its_run(helix_serve):
    helix = await helix_serve(desk(lambda request: pytest.fail("Not this request.")))

    assert "Not this request." in (await turn(helix, "a")).error.message


@workflow.defn
class Counting:
    first_steps = ()

    @workflow.run
    async def run(self, wire):
        Counting.first_steps += (wire["step"],)
        return await run_turn(wire)


async def test_a_long_run_continues_as_new(helix_serve, monkeypatch):
    monkeypatch.setattr("helix_workflows.steps.MAX_ACTIVITIES", 2)
    monkeypatch.setattr(Counting, "first_steps", ())
    ok = tool(lambda: "ok", name="ok")
    agent = desk(call("ok"), call("ok"), tools=[ok], workflow="Counting")

    assert (await turn(await helix_serve(agent, workflows=[Counting]), "a")).output == "done"
    assert Counting.first_steps == (0, 1, 2)


@workflow.defn
class Pacing:
    @workflow.run
    async def run(self, wire):
        async def loop(steps):
            await workflow.sleep(1)
            return await turn_loop(steps)

        return await run_turn(wire, loop)


async def test_a_loop_that_calls_on_temporal_fails_its_run_with_a_code(helix_serve):
    helix = await helix_serve(desk(workflow="Pacing"), workflows=[Pacing])

    assert (await turn(helix, "a")).error.code == "framework_temporal_unavailable"


@pytest.mark.parametrize(
    ("agent", "options", "said"),
    [
        (desk(workflow="Pacing"), {}, "Pass its class"),
        (desk(), {"workflows": [int]}, "takes classes"),
        (desk(), {"temporal": "127.0.0.1:1"}, "no option 'temporal'"),
        (desk(), {"models": {"b": ScriptedModel()}}, "no agent 'b'"),
    ],
)
async def test_what_can_t_be_served_is_refused(helix_serve, agent, options, said):
    with pytest.raises(HelixError, match=said):
        await helix_serve(agent, **options)


async def test_the_environment_s_services_are_left_alone(helix_serve, monkeypatch):
    for name in ("HELIX_STORE", "HELIX_STREAM", "HELIX_TEMPORAL"):
        monkeypatch.setenv(name, "nonsense://")
    helix = await helix_serve(desk())

    assert (await turn(helix, "a")).output == "done"
    assert [version.backlog for version in (await helix.deploy.status()).versions] == [0]
    with pytest.raises(HelixError, match="no Temporal client"):
        assert helix.temporal


async def test_leaving_ends_the_tools_before_their_deps_and_leaves_no_task():
    gate, tasks, cancelled_at_close = Gate(), asyncio.all_tasks(), []

    async def deps():
        yield
        cancelled_at_close.append(gate.cancellations)

    agent = desk(call("pass_through"), tools=[gate.pass_through], deps=deps)
    async with in_process([agent]) as helix:
        await helix.execute("a", "go")
        await gate.reached()

    assert cancelled_at_close == [1]
    await eventually(lambda: asyncio.all_tasks() == tasks)


async def test_an_hour_of_retries_takes_no_time(helix_serve):
    def overloaded(request):
        raise ProviderError("Busy.", ErrorCode.PROVIDER_OVERLOADED, retryable=True)

    agent = Agent("a", model=ScriptedModel(overloaded))
    helix = await helix_serve(agent, timing=Timing(retry_timeout=3600))

    assert (await turn(helix, "a")).error.code == "provider_overloaded"
    assert 50 < len(agent.model.requests) < 90
