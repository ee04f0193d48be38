"""The runs whose histories are recorded: one for each way in which a workflow can go."""

import asyncio
from dataclasses import replace

from pydantic import BaseModel
from temporalio import workflow

from helix_temporal import Agent, RateLimit, ToolContext, plan_step_processing, tool
from helix_temporal.core import ids
from helix_temporal.testing import ScriptedModel, call
from helix_workflows import run_turn
from tests.support.looking import pause, turn
from tests.support.waiting import Gate, eventually


class Tally(BaseModel):
    count: int = 0


def plain() -> str:
    return "ok"


def count(ctx: ToolContext[Tally]) -> None:
    ctx.state.count += 1


@tool(client=True, timeout=0.05)
def hurry() -> str: ...


@tool(finish=True)
def submit() -> Tally:
    return Tally()


TOOLS = [
    *(plain, count, hurry, submit),
    tool(plain, name="quick", local=True),
    tool(plain, name="guarded", approval=True),
    tool(plain, name="far", task_queue="nowhere"),
]
SCENARIOS = {}


def agent(*steps, tools=(), **options):
    model = ScriptedModel(*steps)
    return Agent("a", model=model, tools=[*TOOLS, *tools], state=Tally, max_steps=200, **options)


def scenario(drive):
    """`drive` gets a function that serves agents. It may return further workflow ids to keep."""
    SCENARIOS[drive.__name__] = drive
    return drive


@scenario
async def calls(serve):
    mixed = [call("count"), call("plain"), call("count"), call("quick"), call("missing")]
    await turn(await serve(agent(mixed, [call("quick")] * 3, call("far"), "done")), "a")


@scenario
async def quick_steps(serve):
    known = [call("count"), call("count")], call("plain"), [call("plain"), call("guarded")]
    session, [call_id] = await pause(await serve(agent(call("count"), call("plain"), *known, "ok")))
    await (await session.approve(call_id)).run.result()


@scenario
async def long_and_local(serve):
    await turn(await serve(agent(*[call("plain")] * 155, "done", local=True)), "a")


@scenario
async def failure(serve):
    await turn(await serve(agent(call("plain"))), "a")


@scenario
async def approval(serve):
    helix = await serve(agent([call("guarded"), call("plain")], "done"))
    session, [call_id] = await pause(helix)
    await (await session.approve(call_id)).run.result()


@scenario
async def late_answer(serve):
    gate = Gate()
    helix = await serve(
        agent(call("hurry"), call("pass_through"), "done", tools=[gate.pass_through])
    )
    session = helix.session("s")
    await turn(helix, "a")
    await gate.reached()
    await session.submit_tool_result((await session.messages())[1].calls[0].call_id, result="late")
    gate.open()
    await (await session.run()).result()
    return [ids.deadline_id(await helix.store.transactor.load("s"), 1)]


@scenario
async def finish(serve):
    beside = [call("count"), call("__finish__", count=1), call("submit"), call("guarded")]
    helix = await serve(
        agent("prose", call("__finish__", count=1), beside, call("submit"), output=Tally)
    )
    await turn(helix, "a")
    session, pending = await pause(helix)
    for call_id in pending:
        await (await session.approve(call_id)).run.result()
    await turn(helix, "a")


@scenario
async def children(serve):
    child = Agent("x", model=ScriptedModel(call("guarded"), "done"), tools=TOOLS, state=Tally)
    friend = Agent("y", model=ScriptedModel("hello"))
    spawn = call("companion__spawnAgent", agent="y", name="bo", message="hi")
    first = [spawn, call("companion__waitForResult", name="bo"), call("plain")]
    parent = agent(
        first, call("subagent__x", message="go"), "done", subagents=[child], companions=[friend]
    )
    session, [call_id] = await pause(await serve(parent))
    await (await session.approve(call_id)).run.result()


@workflow.defn(sandboxed=False)
class IgnoresChildren:
    @workflow.run
    async def run(self, wire):
        async def loop(steps):
            while True:
                plan = plan_step_processing(await steps.run_llm_step())
                plan = replace(plan, pending_sub_agent_calls=())
                if (status := plan.status_update or await steps.run_calls(plan)) != "running":
                    return status

        return await run_turn(wire, loop)


@scenario
async def unplanned_child(serve):
    child = Agent("x", model=ScriptedModel(call("plain"), call("plain"), "done"), tools=[plain])
    script = call("subagent__x", message="go"), "done"
    parent = agent(*script, subagents=[child], workflow="IgnoresChildren")
    await turn(await serve(parent, workflows=[IgnoresChildren]), "a")


@scenario
async def busy_queue(serve):
    helix = await serve(agent(call("far"), "done"))
    await helix.store.leases.renew("busy@nowhere", 3600)
    run = await helix.execute("a", "go")
    await asyncio.sleep(3.5)  # Long enough for the call to be checked on more than once.
    await helix.store.leases.release("busy@nowhere")
    await run.result()


@scenario
async def throttled(serve):
    gate = Gate()
    helix = await serve(agent(gate.then("done"), rate_limit=RateLimit(concurrent=1)))
    first = await helix.execute("a", "go")
    await gate.reached()
    second = await helix.execute("a", "go", session_id="s", owner="ada")

    async def sleeps():
        [run] = await helix.session("s").runs()
        history = await helix.temporal.get_workflow_handle(run.workflow_id).fetch_history()
        return any(event.HasField("timer_started_event_attributes") for event in history.events)

    await eventually(sleeps)
    gate.open()
    await asyncio.gather(first.result(), second.result())


@scenario
async def stop(serve):
    gate = Gate()
    run = await (await serve(agent(gate.then("never")))).execute("a", "go")
    await gate.reached()
    await run.interrupt()
