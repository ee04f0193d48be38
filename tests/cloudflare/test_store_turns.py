"""Whole turns on both stores, with large results, lost answers and a Worker that is killed."""

import asyncio
import os

import pytest

from helix_temporal import Agent
from helix_temporal.cloudflare.client import WorkerClient
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from tests.support.invariants import broken_invariants
from tests.support.looking import transcript
from tests.support.waiting import Gate

pytestmark = pytest.mark.cloudflare


@pytest.fixture(params=["d1", "do"])
def turn_with(request, cloudflare_url, tmp_path):
    """Runs a turn that calls `tool`, and gives the lines of its transcript."""
    url = f"{request.param}+{cloudflare_url}"

    async def run(tool):
        agent = Agent("a", model=ScriptedModel(call(tool.__name__), "Done."), tools=[tool])
        async with local([agent], engine="process", store=url, data_dir=tmp_path) as helix:
            started = await helix.execute("a", "go", session_id="s")
            assert (await started.result()).output == "Done."
            assert not await broken_invariants(helix.store)
            return await transcript(helix)

    return run


async def test_a_tool_s_result_of_5_mb_is_stored_and_read_whole(turn_with):
    text = os.urandom(2_500_000).hex()

    async def fetch() -> str:
        return text

    assert (await turn_with(fetch))[2] == f"fetch -> {text}"


async def test_a_result_whose_acknowledgement_is_lost_is_stored_once(
    turn_with, cloudflare_url, stack
):
    worker, calls = WorkerClient(cloudflare_url), []
    stack.push_async_callback(worker.close)

    async def pay() -> str:
        calls.append(await worker.call("faults/lose_acknowledgement"))
        return "paid"

    lines = await turn_with(pay)

    assert lines == ["user: go", "assistant: pay()", "pay -> paid", "assistant: Done."]
    assert len(calls) == 1
    assert not await worker.call("faults/is_losing")


@pytest.mark.full
async def test_a_worker_that_is_killed_mid_run_only_delays_it(turn_with, miniflare):
    in_tool = Gate()

    async def ping() -> str:
        await in_tool.pass_through()
        return "pong"

    turn = asyncio.create_task(turn_with(ping))
    await in_tool.reached()
    await asyncio.to_thread(miniflare.kill)
    in_tool.open()
    await asyncio.to_thread(miniflare.start)

    assert await turn == ["user: go", "assistant: ping()", "ping -> pong", "assistant: Done."]
    assert in_tool.arrivals == 1
