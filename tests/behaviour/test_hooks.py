"""Hooks: what each is shown, that one can deny a call, and that none can do harm."""

import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, Deny, HelixError, Hooks, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import events, pause, results, transcript, turn
from tests.support.stores import on
from tests.support.waiting import Gate, eventually

NAMES = [
    *("on_start", "on_resume", "on_complete", "on_failure"),
    *("before_model", "after_model", "before_tool", "after_tool"),
]


class Count(BaseModel):
    n: int = 0


@tool
def add(ctx: ToolContext[Count], n: int = 1) -> str:
    ctx.state.n += n
    return "x" * 9000


@tool(approval=True)
def refund() -> str:
    return "refunded"


@tool(client=True)
def ask() -> str: ...


class Watcher:
    def __init__(self):
        self.seen = []
        self.hooks = Hooks(**{name: self._hook(name) for name in NAMES})

    def _hook(self, name):
        async def hook(ctx, subject):
            self.seen.append((name, ctx, subject))

        return hook

    @property
    def names(self):
        return [name for name, _, _ in self.seen]

    def of(self, name):
        return [subject for hook, _, subject in self.seen if hook == name]

    async def until(self, name, times=1):
        await eventually(lambda: len(self.of(name)) >= times)


def agent(*script, name="a", **options):
    tools = [add, refund, ask]
    return Agent(name, model=ScriptedModel(*script), tools=tools, state=Count, **options)


@pytest.mark.durable
async def test_hooks_follow_a_turn_in_order_each_once(serve):
    watcher = Watcher()
    helix = await serve(agent(call("add"), call("refund"), "done", hooks=watcher.hooks, deps=7))

    session, [call_id] = await pause(helix)
    await watcher.until("after_model", 2)
    await session.approve(call_id)
    await watcher.until("on_complete")

    step = ["before_model", "before_tool", "after_model"]
    assert watcher.names == [
        *("on_start", *step, "after_tool", *step),
        *("on_resume", "after_tool", "before_model", "after_model", "on_complete"),
    ]
    assert watcher.of("after_tool")[0].result.text == "x" * 9000
    assert watcher.of("after_model")[0].usage.requests == 1
    assert watcher.of("on_complete")[0].output.value == "done"
    last = watcher.seen[-1][1]
    assert (last.agent, last.session_id, last.state, last.deps) == ("a", "s", Count(n=1), 7)
    assert len({ctx.idempotency_key for _, ctx, _ in watcher.seen}) == len(watcher.seen)


async def test_parallel_calls_and_those_beside_a_finish_each_reach_the_hooks_once(serve):
    watcher = Watcher()
    calls = [call("__finish__", n=1), *(call("wave") for _ in range(8)), call("__finish__", n=2)]
    wave = tool(lambda: "hi", name="wave")
    model = ScriptedModel(calls)
    helix = await serve(Agent("a", model=model, tools=[wave], output=Count, hooks=watcher.hooks))

    await turn(helix, "a")
    await watcher.until("on_complete")

    assert [part.name for part in watcher.of("before_tool")] == ["wave"] * 8
    ended = await events(await helix.session("s").run(), "tool_end")
    assert [event.call_id for event in watcher.of("after_tool")] == [e.call_id for e in ended]


async def test_a_denied_call_never_runs_waits_or_starts_a_child(serve):
    def guard(ctx, part):
        return None if part.arguments == {"n": 2} else Deny(f"No {part.name}.")

    child = agent("never", name="x")
    calls = [call("add", n=5), call("add", n=2), call("refund"), call("ask")]
    script = [*calls, call("subagent__x", message="go")], "done"
    helix = await serve(agent(*script, subagents=[child], hooks=Hooks(before_tool=guard)))

    assert (await turn(helix, "a")).output == "done"

    found = await results(helix)
    assert [result.error_code for result in found] == ["denied", None, *["denied"] * 3]
    assert found[0].text.endswith("No add.")
    assert (await helix.session("s").info()).state == {"n": 2}
    assert await helix.session("s").children() == []


@on("sqlite")
async def test_a_guard_judges_the_arguments_that_the_tool_would_get(serve):
    watcher = Watcher()
    helix = await serve(agent([call("add", n="5"), call("add")], "done", hooks=watcher.hooks))

    await turn(helix, "a")

    assert [part.arguments for part in watcher.of("before_tool")] == [{"n": 5}, {"n": 1}]


@on("sqlite")
async def test_a_stop_cuts_a_guard_short(serve):
    gate = Gate()

    async def guard(ctx, part):
        await gate.pass_through()

    helix = await serve(agent(call("add"), hooks=Hooks(before_tool=guard, timeout=3600)))
    run = await helix.execute("a", "go")
    await gate.reached()

    await run.cancel()

    await eventually(lambda: gate.cancellations)


@on("sqlite")
async def test_an_answer_on_a_branch_reaches_the_hooks(serve):
    watcher = Watcher()
    helix = await serve(agent(call("ask"), "done", hooks=watcher.hooks))
    session, [call_id] = await pause(helix)

    await (await session.branch()).submit_tool_result(call_id, result="yes")
    await watcher.until("on_complete")

    assert [event.result.text for event in watcher.of("after_tool")] == ["yes"]


async def hang(ctx, subject):
    await asyncio.Event().wait()


def leave(ctx, subject):
    ctx.state.n = 99
    getattr(subject, "tools", []).clear()
    with suppress(AttributeError):
        subject.messages.clear()
    raise SystemExit


@on("sqlite")
@pytest.mark.parametrize("guard", [leave, hang, lambda ctx, part: False])
async def test_a_guard_that_breaks_has_not_allowed_the_call(serve, guard):
    helix = await serve(agent(call("add"), "done", hooks=Hooks(before_tool=guard, timeout=0.2)))

    await turn(helix, "a")

    assert (await transcript(helix))[2:] == ["add -> denied", "assistant: done"]


@pytest.mark.parametrize("hook", [leave, hang])
async def test_a_hook_that_raises_or_hangs_changes_nothing(serve, hook):
    watcher = Watcher()
    broken = Hooks(**{name: hook for name in NAMES if name != "before_tool"}, timeout=0.05)
    helix = await serve(agent(call("add"), "done", hooks=[broken, watcher.hooks]))

    assert (await turn(helix, "a")).output == "done"
    await watcher.until("on_complete")

    assert (await helix.session("s").info()).state == {"n": 1}
    assert watcher.names.count("after_tool") == 1


async def test_the_failure_hook_has_the_run_s_error_and_the_resume_hook_its_checkpoint(serve):
    watcher = Watcher()
    helix = await serve(agent(call("add"), hooks=watcher.hooks))
    result, session = await turn(helix, "a"), helix.session("s")
    await watcher.until("on_failure")

    first = (await session.checkpoints())[0]
    await session.resume(from_checkpoint=first.id)
    await watcher.until("on_resume")

    assert watcher.of("on_failure")[0].error == result.error
    assert watcher.of("on_resume")[0].from_checkpoint_id == first.id


async def test_a_child_s_moments_go_to_its_own_hooks(serve):
    above, below = Watcher(), Watcher()
    child = agent(call("add"), "found", name="x", hooks=below.hooks)
    script = call("subagent__x", message="go"), "done"
    helix = await serve(agent(*script, subagents=[child], hooks=above.hooks))

    await turn(helix, "a")
    await above.until("on_complete")
    await below.until("on_complete")

    assert [event.result.text for event in above.of("after_tool")] == ["found"]
    assert [event.name for event in below.of("after_tool")] == ["add"]


@on("postgres")
async def test_a_hook_whose_worker_is_killed_is_called_again_with_the_same_key(
    fleet, client, effects
):
    worker, helix = await fleet.start("hooked"), await client()
    await turn(helix, "a")
    await eventually(lambda: effects.lines)

    await fleet.kill(worker)
    await fleet.start("hooked")

    async def is_settled():
        return (await helix.store.transactor.load("s")).due_at is None

    await eventually(is_settled)
    assert effects.lines == [effects.lines[0]] * 2


def test_mistakes_are_refused_where_they_are_written():
    with pytest.raises(HelixError, match="on_start must be a function"):
        Hooks(on_start="print")
    with pytest.raises(HelixError, match="needs a Hooks"):
        agent(hooks=[print])
