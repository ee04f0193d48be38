"""The real npm clients each drive one conversation."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from tests.support.wire import CHAT, Call, Hold, HttpError, Reply, StreamError, Thinking, Wire

pytestmark = pytest.mark.node

CLIENTS = Path(__file__).parent / "clients"


class Books(BaseModel):
    refunded: int = 0


@tool(client=True)
def ask_amount() -> int: ...


@tool(approval=True)
def refund(ctx: ToolContext[Books], amount: int) -> str:
    ctx.state.refunded += amount
    return f"refunded {amount}"


@pytest.fixture(scope="module")
def installed():
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=CLIENTS, check=True)


async def test_each_client_converses(installed, serve, site, stack, monkeypatch):
    """One test, so that no two processes install into the folder at once."""
    wire = stack.enter_context(Wire())
    for name, value in wire.env.items():
        monkeypatch.setenv(name, value)
    clerk = Agent("clerk", model=CHAT, tools=[refund], state=Books)
    agent = Agent("a", model=CHAT, tools=[ask_amount, refund], state=Books, subagents=[clerk])
    helix = await serve(agent)
    url = str((await site(helix)).base_url).rstrip("/")

    for script in ("ag-ui.mjs", "ai-sdk.mjs"):
        wire.script(
            Reply(Thinking("Hmm."), Call("ask_amount", {})),
            Reply(Call("refund", {"amount": 42})),
            "Done.",
            Reply("Once upon ", hold := Hold(), "a time."),
            "Roses.",
            "Violets.",
            Reply(Call("subagent__clerk", {"message": "Refund 1"})),
            Reply(Call("refund", {"amount": 1})),
            "Denied.",
            Reply("It was app", StreamError()),
            "It was denied.",
            HttpError(400),
        )

        await drive(script, url, hold)

        session = helix.session("s")
        said = [message.text for message in await session.messages() if message.role == "user"]
        assert said == ["Refund me", "A poem", "Delegate", "Fail"]
        await session.delete()


async def drive(script, url, hold):
    """Run a script, which prints a line once the held reply may go on."""
    node = await asyncio.create_subprocess_exec(
        "node", CLIENTS / script, url, stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(60):
            async for _ in node.stdout:
                hold.release()
            assert await node.wait() == 0, f"{script} failed."
    finally:
        hold.release()
        if node.returncode is None:
            node.kill()
            await node.wait()
