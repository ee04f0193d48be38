"""A durable tool's steps, sleeps and questions, and what is remembered between entries."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from helix_temporal import HelixError, InputLimits, OutcomeUnknownError, ToolContext, tool
from helix_workers.testing import in_process
from tests.behaviour.durable_tools.arranging import (
    DAY,
    calling,
    only_result,
    reminding,
    rested,
    run_through_a_restart,
    wake,
)
from tests.support.looking import events, pause, transcript, turn
from tests.support.waiting import Gate, eventually


class Receipt(BaseModel):
    amount: Decimal
    on: date


class DeclinedError(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


async def test_a_sleep_suspends_the_run_and_no_step_is_done_twice(kit, clock, done):
    helix = await kit(calling(reminding(done)))

    result = await turn(helix, "a")
    [pending] = result.pending
    assert (result.status, pending.kind) == ("suspended_step_partial", "sleep")
    assert abs(pending.deadline - clock.now() - DAY) < timedelta(minutes=1)
    assert await helix.pending() == []  # Nobody has to answer it.
    with pytest.raises(HelixError, match="its time to come"):
        await helix.session("s").submit_tool_result(pending.call_id, result=1)
    await clock.advance(DAY - timedelta(hours=1))
    assert done == ["write"]

    assert (await wake(helix, clock)).output == "done"
    assert done == ["write", "follow up"]
    assert (await transcript(helix))[2:] == ["remind -> reminded", "assistant: done"]
    assert len(await events(helix.session("s"), "tool_start", "tool_end", follow=False)) == 2


@pytest.mark.durable
@pytest.mark.parametrize("local", [False, True])
async def test_a_sleep_ends_by_the_engines_timer(serving, done, local):
    async with serving([calling(reminding(done, 0.2), local=local)]) as helix:
        await turn(helix, "a")

        async def is_completed():
            return (await helix.session("s").info()).status == "completed"

        await eventually(is_completed)
    assert done == ["write", "follow up"]


async def test_a_time_that_has_passed_is_no_wait(kit):
    async def late(ctx: ToolContext) -> str:
        await ctx.sleep_until(datetime(2020, 1, 1, tzinfo=UTC))
        await ctx.sleep(0)
        return "up"

    assert (await turn(await kit(calling(late)), "a")).output == "done"


async def test_a_step_gives_the_same_value_or_exception_on_every_entry(kit, clock):
    seen = []

    async def receipts() -> list[Receipt]:
        return [Receipt(amount=Decimal("1.10"), on=date(2030, 1, 2))]

    def decline():
        raise DeclinedError("visa", code=51)

    async def pay(ctx: ToolContext) -> None:
        values = [await ctx.step("list", receipts), await ctx.step("now", datetime.now)]
        values += [await ctx.step("n", lambda n=n: {"n": n, "gap": None}) for n in range(2)]
        try:
            await ctx.step("charge", decline)
        except DeclinedError as error:
            values.append((str(error), error.code))
        seen.append(values)
        await ctx.sleep(DAY)

    helix = await kit(calling(pay))
    await turn(helix, "a")
    await wake(helix, clock)

    first, second = seen
    assert first == second
    assert first[0] == await receipts()
    assert isinstance(first[1], datetime)
    assert first[2:] == [{"n": 0, "gap": None}, {"n": 1, "gap": None}, ("visa was declined", 51)]


async def test_steps_may_run_side_by_side_and_end_before_a_wait_suspends(kit, clock, done):
    async def work(name, seconds):
        await asyncio.sleep(seconds)
        done.append(name)

    async def fan(ctx: ToolContext) -> None:
        async def branch(name, seconds):
            await ctx.step(f"{name}1", lambda: work(f"{name}1", seconds))
            await ctx.step(f"{name}2", lambda: work(f"{name}2", 0))

        await asyncio.gather(branch("a", 0.02), branch("b", 0))
        await asyncio.gather(ctx.step("c", lambda: work("c", 0.02)), ctx.sleep(DAY))

    helix = await kit(calling(fan))
    await turn(helix, "a")
    await wake(helix, clock)

    assert sorted(done) == ["a1", "a2", "b1", "b2", "c"]
    assert await only_result(helix) == (None, "null")


async def test_a_suspension_runs_no_step_of_a_finally_block(kit, clock, done):
    async def hold(ctx: ToolContext) -> None:
        ctx.emit("before")
        try:
            await ctx.sleep(DAY)
        finally:
            ctx.emit("after")
            await ctx.step("release", lambda: done.append("release"))

    helix = await kit(calling(hold))
    await turn(helix, "a")
    assert done == []
    await wake(helix, clock)

    assert done == ["release"]
    emitted = await events(helix.session("s"), "custom", follow=False)
    assert [event.name for event in emitted] == ["before", "after"]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        (["a", "x", "b", "sleep"], "came to ctx.step('x') where it had come to ctx.step('b')"),
        (["b", "a", "sleep"], "came to ctx.step('b') where it had come to ctx.step('a')"),
        (["a", "b"], "returned where it had come to ctx.sleep()"),
    ],
)
async def test_a_body_that_takes_another_path_runs_nothing_new(
    kit, clock, done, path, said, monkeypatch
):
    monkeypatch.setattr("helix_activities.tool_call.replay.PATIENCE", 0.01)
    paths = iter([["a", "b", "sleep"], path])

    async def wander(ctx: ToolContext) -> None:
        for name in next(paths):
            try:
                await (
                    ctx.sleep(DAY)
                    if name == "sleep"
                    else ctx.step(name, lambda name=name: done.append(name))
                )
            except Exception:
                done.append("swallowed")

    helix = await kit(calling(wander))
    await turn(helix, "a")
    await wake(helix, clock)

    code, text = await only_result(helix)
    assert (code, done) == ("path_changed", ["a", "b"])
    assert said in text
    assert "Steps that had finished: a, b." in text


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda ctx: ctx.step("a", "value"), "needs a function"),
        (lambda ctx: ctx.step("", list), "non-empty string"),
        (lambda ctx: ctx.step("a", lambda: ctx.sleep(1)), "inside a step"),
        (lambda ctx: ctx.step("a", object), "ran, but its value is lost"),
        (lambda ctx: ctx.sleep(float("nan")), "seconds or a timedelta"),
        (lambda ctx: ctx.sleep("1h"), "seconds or a timedelta"),
        (lambda ctx: ctx.sleep_until(datetime(2099, 1, 1)), "time zone"),
        (lambda ctx: ctx.ask("Who?", Gate), "JSON can't hold"),
        (lambda ctx: asyncio.gather(ctx.sleep(5), ctx.ask("Who?")), "one wait at a time"),
        (lambda ctx: asyncio.gather(*(ctx.step("a", list) for _ in range(4))), "journal_entries"),
    ],
)
async def test_misuse_fails_the_call_and_says_why(misuse, said):
    async def wrong(ctx: ToolContext) -> None:
        await misuse(ctx)

    async with in_process([calling(wrong)], limits=InputLimits(journal_entries=3)) as helix:
        await turn(helix, "a")
        code, text = await only_result(helix)
    assert code
    assert said in text


async def test_only_a_durable_tool_can_sleep_and_only_a_model_can_call_a_client_tool():
    with pytest.raises(HelixError, match="durable=True"):
        await ToolContext("s", "c", "key", None).sleep(1)

    def plain(ctx: ToolContext) -> None: ...

    async def bare() -> None: ...

    for function, said in ((plain, "async def"), (bare, "needs a ToolContext")):
        with pytest.raises(HelixError, match=said):
            tool(function, durable=True)
    with pytest.raises(HelixError, match="only a model can call it"):
        tool(bare, client=True)()


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_step_that_was_cut_off_runs_again_only_if_it_is_idempotent(
    store_url, done, idempotent
):
    gate = Gate()

    async def charge():
        done.append("charge")
        await gate.pass_through()

    async def buy(ctx: ToolContext) -> str:
        await ctx.step("reserve", lambda: done.append("reserve"))
        try:
            await ctx.step("charge", charge, idempotent=idempotent)
        except OutcomeUnknownError:
            return "check the bank"
        return "bought"

    result = await run_through_a_restart(buy, gate, store_url)

    assert result == (None, "bought" if idempotent else "check the bank")
    assert done == ["reserve", "charge", *["charge"] * idempotent]


async def test_each_question_is_a_call_of_its_own_in_the_inbox(kit):
    async def book(ctx: ToolContext) -> str:
        first = await ctx.ask("Which receipt?", answer=Receipt)
        return f"{first.amount} {await ctx.ask('Why?')}"

    helix = await kit(calling(book))
    session, [first] = await pause(helix)
    [waiting] = await helix.pending()
    assert (waiting.kind, waiting.name) == ("client", "book__ask")
    assert waiting.arguments == {"question": "Which receipt?"}
    assert set(waiting.result_schema["properties"]) == {"amount", "on"}
    with pytest.raises(HelixError, match="doesn't fit"):
        await session.submit_tool_result(first, result={"on": "2030-01-02"})

    receipt = Receipt(amount=Decimal("1.10"), on=date(2030, 1, 2))
    answered = await session.submit_tool_result(first, result=receipt)
    [second] = (await answered.run.result()).pending
    assert (await session.submit_tool_result(first, result=receipt)).status == "already_completed"
    await (await session.submit_tool_result(second.call_id, result="lunch")).run.result()

    assert await only_result(helix) == (None, "1.10 lunch")


async def test_a_wait_that_times_out_or_is_declined_raises_in_the_body(kit, clock):
    async def chase(ctx: ToolContext) -> None:
        for wait in (lambda: ctx.wait_for("paid", DAY), lambda: ctx.ask("Hm?", timeout=DAY)):
            with pytest.raises(TimeoutError):
                await wait()
        await ctx.ask("Well?")

    helix = await kit(calling(chase))
    await turn(helix, "a")
    await wake(helix, clock)
    [last] = (await wake(helix, clock)).pending
    await helix.session("s").submit_tool_result(last.call_id, error="Not now.")
    await rested(helix)

    assert await only_result(helix) == ("tool_error", "Not now.\nNo step had finished.")
