"""A durable call among the rest of its session: other calls, messages, rewinds and children."""

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, Retry, ToolContext, tool
from helix_temporal.stores.search import finder
from helix_temporal.testing import ScriptedModel, call
from tests.behaviour.durable_tools.arranging import (
    DAY,
    calling,
    only_result,
    reminding,
    rested,
    wake,
)
from tests.support.looking import pause, transcript, turn
from tests.support.stores import STORES, on


async def test_calls_of_one_step_wait_for_no_one_else(kit, clock, done):
    @tool(approval=True)
    def refund() -> None:
        done.append("refund")

    async def brief(ctx: ToolContext) -> None:
        await ctx.sleep(60)
        done.append("brief")

    helix = await kit(calling(reminding(done), brief, refund))
    await turn(helix, "a")
    await wake(helix, clock)
    assert done == ["write", "brief"]

    [approval] = await helix.pending()
    await (await helix.session("s").approve(approval.call_id)).run.result()
    assert done == ["write", "brief", "refund"]
    assert (await wake(helix, clock)).output == "done"


async def test_an_approved_durable_call_is_approved_once(kit, clock, done):
    helix = await kit(calling(tool(reminding(done), durable=True, approval=True)))
    session, [approval] = await pause(helix)
    await (await session.approve(approval)).run.result()

    assert (await session.approve(approval)).status == "already_completed"
    assert (await wake(helix, clock)).output == "done"


async def test_the_state_and_the_files_change_with_the_result(kit, clock):
    class Count(BaseModel):
        n: int = 0

    async def count(ctx: ToolContext[Count]) -> None:
        ctx.state.n += 1
        with (ctx.workspace / "log").open("a") as log:
            log.write("x")
        await ctx.sleep(DAY)

    helix = await kit(calling(count, state=Count, workspace=True))
    session, _ = await pause(helix)
    assert (await session.info()).state == {"n": 0}
    await wake(helix, clock)

    assert (await session.info()).state == {"n": 1}
    assert await session.read_file("log") == b"x"


async def test_a_queued_message_waits_behind_a_sleep(kit, clock, done):
    helix = await kit(calling(reminding(done)))
    await turn(helix, "a")
    queued = await helix.execute("a", "next", session_id="s", if_busy="queue")
    assert (await helix.session("s").info()).status == "paused"

    await clock.jump_to_deadline()
    await queued.result()
    assert (await transcript(helix))[2:5] == ["remind -> reminded", "assistant: done", "user: next"]


@pytest.mark.parametrize("how", ["message", "cancel"])
async def test_ending_a_sleep_early_tells_the_model_what_was_done(kit, clock, done, how):
    helix = await kit(calling(reminding(done)))
    session, _ = await pause(helix)
    await (turn(helix, "a", "never mind") if how == "message" else session.cancel())
    await clock.advance(2 * DAY)

    _, text = await only_result(helix)
    assert text.endswith("Steps that had finished: write.")
    assert done == ["write"]


async def test_a_branch_wakes_on_time_and_a_rewind_sleeps_again(kit, clock, done):
    helix = await kit(calling(reminding(done)))
    session, _ = await pause(helix)
    [asleep], checkpoint = (await session.info()).pending, (await session.checkpoints())[-1]
    await clock.advance(DAY / 2)
    branch = await session.branch()
    assert [each.deadline for each in (await branch.info()).pending] == [asleep.deadline]

    await wake(helix, clock)
    await rested(helix, branch.id)
    assert done == ["write", "follow up", "follow up"]

    await session.rewind(checkpoint.id)
    [again] = (await session.info()).pending
    assert again.deadline > clock.now() + DAY / 2
    await wake(helix, clock)
    assert done == ["write", *["follow up"] * 3]


async def test_a_child_can_sleep_and_ask(kit, clock):
    async def check(ctx: ToolContext) -> str:
        await ctx.sleep(DAY)
        return await ctx.ask("Ready?")

    model = ScriptedModel(call("subagent__a", message="go"), lambda request: "all done")
    helix = await kit(Agent("boss", model=model, subagents=[calling(check)]))
    assert [each.kind for each in (await turn(helix, "boss")).pending] == ["sleep"]
    assert (await helix.store.transactor.load("s")).format == 2
    [question] = (await wake(helix, clock)).pending
    branch = await helix.session("s").branch()

    for session in helix.session("s"), branch:
        await session.submit_tool_result(question.call_id, result="yes")
        assert (await rested(helix, session.id)).output == "all done"


async def test_a_retry_runs_only_the_step_that_failed(kit, clock, done):
    def send():
        done.append("send")
        if done.count("send") == 1:
            raise ConnectionError

    @tool(durable=True, retry=Retry(2))
    async def mail(ctx: ToolContext) -> None:
        await ctx.step("draft", lambda: done.append("draft"))
        try:
            await ctx.step("send", send)
        except ConnectionError:
            await ctx.step("note", lambda: done.append("note"))
            await ctx.sleep(0)
            raise
        await ctx.sleep(DAY)

    helix = await kit(calling(mail))
    assert [each.kind for each in (await turn(helix, "a")).pending] == ["sleep"]
    await wake(helix, clock)

    assert done == ["draft", "send", "note", "send"]
    assert await only_result(helix) == (None, "null")


async def test_a_long_journal_leaves_the_record_small(kit, clock, done):
    async def many(ctx: ToolContext) -> int:
        values = [await ctx.step("n", lambda n=n: done.append(n) or n) for n in range(60)]
        await ctx.sleep(DAY)
        return sum(values)

    helix = await kit(calling(many))
    await turn(helix, "a")
    [record] = await helix.store.transactor.due("default", clock.now() + 2 * DAY, 1)
    await wake(helix, clock)

    assert len(record) < 2500
    assert (done, await only_result(helix)) == ([*range(60)], (None, "1770"))


@on(*STORES)
async def test_sleeping_sessions_are_listed_as_paused_and_cost_the_inbox_nothing(kit, monkeypatch):
    async def wait(ctx: ToolContext) -> None:
        await (ctx.ask("Well?") if ctx.session_id == "b" else ctx.sleep(DAY))

    helix = await kit(calling(wait))
    for name in "abc":
        await turn(helix, "a", session_id=name)

    first = await helix.sessions(status="paused", limit=2)
    rest = await helix.sessions(status="paused", search="go", after=first[-1].cursor)
    assert [each.id for each in (*first, *rest)] == ["c", "b", "a"]
    parsed, parse = [], finder.parse_session
    monkeypatch.setattr(finder, "parse_session", lambda data: parsed.append(data) or parse(data))
    assert [each.session_id for each in await helix.pending()] == ["b"]
    assert len(parsed) == 1
