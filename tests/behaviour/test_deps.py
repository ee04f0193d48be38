"""What lives on the worker: dependencies, and instructions that read the state."""

import threading

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, HelixError, OutcomeUnknownError, ToolContext, ToolError, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import results, turn
from tests.support.stores import on

pytestmark = on("sqlite")


class Count(BaseModel):
    n: int = 0


class Pool:
    def __init__(self):
        self.lock = threading.Lock()  # It can't be pickled, copied or written as JSON.


@tool
def which(ctx: ToolContext[Count, Pool]) -> int:
    ctx.state.n += 1
    return id(ctx.deps)


def user(name="a", **options):
    model = ScriptedModel(call("which"), "done")
    return Agent(name, model=model, tools=[which], state=Count, **{"deps": Pool} | options)


@pytest.mark.durable
async def test_deps_are_made_once_for_a_worker_shared_and_closed_with_it(serve, stack):
    pool, log = Pool(), []

    async def opened():
        log.append("open")
        yield pool
        log.append("close")

    helix = await serve(user(deps=opened), user("b", deps=opened))
    await turn(helix, "a", session_id="1")
    await turn(helix, "b", session_id="2")

    assert [r.value for s in "12" for r in await results(helix, s)] == [id(pool)] * 2
    assert log == ["open"]
    await stack.aclose()
    assert log == ["open", "close"]


async def test_deps_may_be_the_thing_itself(serve):
    helix = await serve(user(deps=(pool := Pool())))
    await turn(helix, "a")

    assert (await results(helix))[0].value == id(pool)


async def test_a_worker_whose_deps_can_t_be_made_doesn_t_start(serve):
    def broken():
        raise OSError("no route to postgresql://me:hunter2@db")

    with pytest.raises(HelixError, match="deps of agent 'a'") as raised:
        await serve(user(deps=broken))

    assert raised.value.code == "framework_definition"
    assert "hunter2" not in raised.value.message


async def test_instructions_see_the_state_of_each_step_and_can_t_change_it(serve):
    async def instructions(count):
        count.n += 100
        return f"n is {count.n}"

    helix = await serve(agent := user(instructions=instructions))
    await turn(helix, "a")

    assert [request.instructions for request in agent.model.requests] == ["n is 100", "n is 101"]
    assert (await helix.session("s").info()).state == {"n": 1}


@pytest.mark.parametrize("instructions", [lambda count: 1 / 0, lambda count: None])
async def test_broken_instructions_fail_the_run_before_any_request(serve, instructions):
    helix = await serve(agent := user(instructions=instructions))

    assert (await turn(helix, "a")).error.code == "framework_definition"
    assert agent.model.requests == []


async def test_a_tool_can_word_its_own_error_or_say_that_its_outcome_is_unknown(serve):
    def pay(lost: bool) -> None:
        raise (OutcomeUnknownError if lost else ToolError)("The bank hung up.")

    model = ScriptedModel([call("pay", lost=False), call("pay", lost=True)], "done")
    helix = await serve(Agent("a", model=model, tools=[pay]))
    await turn(helix, "a")

    refused, lost = await results(helix)
    assert (refused.error_code, refused.text) == ("tool_error", "The bank hung up.")
    assert lost.error_code == "outcome_unknown"
    assert "may or may not" in lost.text
