"""Durable steps that run side by side: each entry of the body sees them end in the same order."""

import asyncio
import errno

import pytest

from helix_temporal import Retry, ToolContext, tool
from helix_workers.testing import Clock, in_process
from tests.behaviour.durable_tools.arranging import (
    DAY,
    calling,
    only_result,
    run_through_a_restart,
    wake,
)
from tests.support.looking import turn
from tests.support.waiting import Gate


async def run_through_a_sleep(body):
    clock = Clock()
    async with in_process([calling(body)], clock=clock) as helix:
        await turn(helix, "a")
        await wake(helix, clock)
        return await only_result(helix)


async def test_branches_that_use_the_same_names_keep_their_own_values():
    bob_is_billed = asyncio.Event()

    async def bill_all(ctx: ToolContext) -> list[str]:
        async def bill(customer):
            await ctx.step("look up", bob_is_billed.wait if customer == "ada" else list)
            invoice = await ctx.step("bill", lambda: f"invoice of {customer}")
            bob_is_billed.set()
            return invoice

        invoices = await asyncio.gather(bill("ada"), bill("bob"))
        await ctx.sleep(DAY)
        return invoices

    assert await run_through_a_sleep(bill_all) == (None, '["invoice of ada","invoice of bob"]')


async def test_a_race_has_the_same_winner_on_every_entry():
    is_decided = asyncio.Event()

    async def race(ctx: ToolContext) -> str:
        async def quote(name, function):
            await ctx.step(name, function)
            return name

        quotes = [quote("slow", is_decided.wait), quote("fast", list)]
        winner = await next(asyncio.as_completed([*map(asyncio.create_task, quotes)]))
        is_decided.set()
        await ctx.sleep(DAY)
        return winner

    assert await run_through_a_sleep(race) == (None, "fast")


async def test_after_a_crash_no_branch_takes_the_step_of_another(store_url):
    gate, billed, bob_is_billed = Gate(), [], asyncio.Event()

    async def bill_all(ctx: ToolContext) -> None:
        async def bill(customer):
            await ctx.step("look up", bob_is_billed.wait if customer == "ada" else list)
            if customer == "ada":
                await gate.pass_through()
            await ctx.step("bill", lambda: billed.append(customer))
            bob_is_billed.set()

        await asyncio.gather(bill("ada"), bill("bob"))

    await run_through_a_restart(bill_all, gate, store_url)

    assert billed == ["bob", "ada"]


async def in_a_task_group(*steps):
    async with asyncio.TaskGroup() as group:
        for step in steps:
            group.create_task(step)


@pytest.mark.parametrize("together", [asyncio.gather, in_a_task_group])
async def test_one_retry_runs_all_the_steps_that_failed_together(together):
    tried = []

    def send(n):
        tried.append(n)
        if n and tried.count(n) == 1:
            raise ConnectionError

    @tool(durable=True, retry=Retry(2))
    async def mail(ctx: ToolContext) -> str:
        await together(*(ctx.step("send", lambda n=n: send(n)) for n in range(4)))
        await ctx.sleep(DAY)
        return "sent"

    assert await run_through_a_sleep(mail) == (None, "sent")
    assert sorted(tried) == [0, 1, 1, 2, 2, 3, 3]


async def test_branches_that_share_a_queue_may_take_other_items_after_a_retry():
    sent, is_stuck = [], asyncio.Event()

    async def send(n):
        if n == 0 and not is_stuck.is_set():
            await is_stuck.wait()
            raise ConnectionError
        if n == 3:
            is_stuck.set()
        sent.append(n)

    @tool(durable=True, retry=Retry(2))
    async def mail(ctx: ToolContext) -> str:
        left = iter(range(6))

        async def drain():
            for n in left:
                await ctx.step(f"send {n}", lambda n=n: send(n))
                await ctx.step(f"note {n}", list)

        await asyncio.gather(drain(), drain())
        await ctx.sleep(DAY)
        return "sent"

    assert await run_through_a_sleep(mail) == (None, "sent")
    assert sorted(sent) == [*range(6)]


async def test_an_error_of_the_system_keeps_its_number_and_its_text(tmp_path):
    seen = []

    async def read(ctx: ToolContext) -> None:
        try:
            await ctx.step("read", (tmp_path / "gone").read_text)
        except OSError as error:
            seen.append((error.errno, error.filename, str(error)))
        await ctx.sleep(DAY)

    await run_through_a_sleep(read)

    assert seen[0] == seen[1]
    assert seen[1][0] == errno.ENOENT
