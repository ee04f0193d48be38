"""An application's code runs outside transactions, and a read waits for no writer."""

import asyncio
import inspect
import threading

import pytest
from pydantic import BaseModel, field_validator

from helix_temporal import Agent, Hooks, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import results, turn
from tests.support.stores import Faulty
from tests.support.waiting import eventually


class Block:
    """Blocks the thread that calls it, until the test lets go."""

    def __init__(self):
        self.calls, self.release = 0, threading.Event()

    def wait(self):
        self.calls += 1
        assert self.release.wait(60)
        return False


def agent_with(where, block, **options):
    approval = (lambda amount: block.wait()) if where == "approval" else False
    stop_when = (lambda step: block.wait()) if where == "stop_when" else None
    pay = tool(lambda amount=0: "paid", name="pay", approval=approval)
    model = ScriptedModel(call("pay", amount=1), "done")
    return Agent("a", model=model, tools=[pay], stop_when=stop_when, **options)


@pytest.mark.parametrize("where", ["approval", "stop_when"])
async def test_a_predicate_is_asked_once_and_holds_up_nothing_else(serve, where):
    block, vetted = Block(), []
    hooks = Hooks(before_tool=lambda ctx, call: vetted.append(call.name))
    helix = await serve(
        agent_with(where, block, hooks=hooks), Agent("b", model=ScriptedModel("hi"))
    )
    run = await helix.execute("a", "go", session_id="s")
    await eventually(lambda: block.calls)

    assert (await turn(helix, "b", session_id="other")).output == "hi"
    await helix.session("s").set_limits(None)
    block.release.set()

    assert (await run.result()).output == "done"
    assert (block.calls, vetted) == (1, ["pay"])


@pytest.mark.parametrize("where", ["approval", "stop_when"])
async def test_a_run_can_be_stopped_while_a_predicate_blocks(serve, where):
    helix = await serve(agent_with(where, block := Block()))
    run = await helix.execute("a", "go", session_id="s")
    await eventually(lambda: block.calls)

    assert await run.interrupt()

    assert (await run.result()).status == "interrupted"
    block.release.set()


async def test_a_stop_when_that_raises_fails_the_run(serve):
    model = ScriptedModel(call("nothing"), "done")
    helix = await serve(Agent("a", model=model, stop_when=lambda step: 1 / 0))

    error = (await turn(helix, "a")).error

    assert (error.code, "ZeroDivisionError" in error.message) == ("framework_internal", True)


@pytest.mark.parametrize("local", [False, True])
async def test_validators_and_upgrades_run_outside_transactions(serve, local):
    inside = []

    def note(value):
        inside.append(any(f.filename.endswith("transactor.py") for f in inspect.stack(0)))
        return value

    class Checked(BaseModel):
        n: int = 0
        _note = field_validator("n")(note)

    def add(ctx: ToolContext[Checked], amount: Checked) -> int:
        ctx.state.n += amount.n
        return ctx.state.n

    model = ScriptedModel(call("add", amount={"n": 2}), call("__finish__", n=2))
    options = {"state": Checked, "output": Checked, "upgrade_state": note, "local": local}
    helix = await serve(Agent("a", model=model, tools=[add], **options))

    assert (await turn(helix, "a")).output.n == 2
    assert inside and not any(inside)


@pytest.mark.parametrize("local", [False, True])
async def test_a_call_whose_state_does_not_load_is_known_not_to_have_run(serve, local):
    class State(BaseModel):
        n: int = 0

    def add(ctx: ToolContext[State]) -> None: ...

    model = ScriptedModel(call("add"), "done")
    upgrade = lambda state: {"n": "no number"} if model.requests else state  # noqa: E731
    agent = Agent("a", model=model, tools=[add], state=State, upgrade_state=upgrade, local=local)
    helix = await serve(agent)

    assert (await turn(helix, "a")).error.code == "state_schema_mismatch"
    assert [result.error_code for result in await results(helix)] == ["not_executed"]


async def test_reads_do_not_wait_for_a_writer(serve, store_url):
    backend, writing, release = Faulty(store_url), asyncio.Event(), asyncio.Event()
    helix = await serve(Agent("a", model=ScriptedModel("hi")), store=backend)
    await turn(helix, "a")
    session, commit = helix.session("s"), backend.commit

    async def slow_commit(writes):
        writing.set()
        await release.wait()
        return await commit(writes)

    backend.commit = slow_commit
    writer = asyncio.create_task(helix.store.create_checkpoint("s"))
    await writing.wait()

    async with asyncio.timeout(60):
        first, _ = await session.checkpoints()
        assert await helix.store.get_checkpoint("s", first.id) == first
        assert await helix.store.list_late_answers("s") == await session.queued() == []
        assert await session.children() == await session.files() == []
        assert (await session.usage()).total.requests == 1
        assert await helix.store.verify_session("s") == []
    release.set()
    await writer
