"""What a turn costs in Temporal's billable Actions, as the development server counts them."""

import asyncio
import tempfile
from pathlib import Path

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from tests.support.looking import closed
from tests.support.servers import TemporalServer

REPORTING_DELAY = 3
"""Seconds. The server's metrics are brought up to date once a second."""


def slow_reply(seconds):
    async def reply(request):
        await asyncio.sleep(seconds)
        return "done"

    return reply


TOOLS = [tool(lambda: "ok", name="look"), tool(lambda: "ok", name="dig", local=False)]
TURNS = {
    "a reply": ["done"],
    "a reply that takes 20 s": [slow_reply(20)],
    "a reply that takes 100 s": [slow_reply(100)],
    "one quick call, then a reply": [call("look"), "done"],
    "five steps of one quick call, then a reply": [*[call("look")] * 5, "done"],
    "five steps of one other call, then a reply": [*[call("dig")] * 5, "done"],
}


async def measure(folder, script, is_local):
    folder.mkdir()
    agent = Agent("a", model=ScriptedModel(*script), tools=TOOLS, local=is_local)
    server = TemporalServer(folder)
    await asyncio.to_thread(server.start)
    try:
        async with local([agent], temporal=server.address, store="memory") as helix:
            # A first turn shows the worker which tools are quick.
            for _ in range(2 if len(script) > 1 else 1):
                before = server.actions()
                run = await helix.execute(agent, "go")
                assert (await run.result()).output == "done"
                await closed(helix, run.workflow_id)
                await asyncio.sleep(REPORTING_DELAY)
        return server.actions() - before
    finally:
        server.kill()


async def main():
    with tempfile.TemporaryDirectory() as name:
        for turn, script in TURNS.items():
            both = (measure(Path(name, f"{turn} {each}"), script, each) for each in (False, True))
            for placement, counts in zip(
                ("default", "local"), await asyncio.gather(*both), strict=True
            ):
                print(f"{turn}, {placement}: {counts.total()} {dict(counts)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
