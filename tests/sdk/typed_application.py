"""What a type checker sees of an application's code. `mypy` checks it; nothing runs it."""

from typing import Any, assert_type

from pydantic import BaseModel

from helix_temporal import Agent, Helix, ToolContext, sync, tool


class Verdict(BaseModel):
    approved: bool


@tool(timeout=5)
def look(ctx: ToolContext[Verdict], at: str) -> int:
    assert_type(ctx.state, Verdict)
    return 1


async def main(helix: Helix) -> None:
    agent = Agent("a", model="m", tools=[look], output=Verdict)
    result = await (await helix.execute(agent, "go")).result()
    assert_type(result.output, Verdict)
    assert_type((await (await helix.session("s", agent).resume()).result()).output, Verdict)


def script(helix: sync.Helix) -> None:
    agent = Agent("a", model="m", output=Verdict)
    assert_type(helix.execute(agent, "go").result(timeout=5).output, Verdict)
    assert_type(helix.session("s", agent).branch().resume().result().output, Verdict)
    assert_type(helix.session("s", agent).approve("c"), sync.Answered[Verdict])
    assert_type(helix.execute("a", "go", session_id="s"), sync.Run[Any])
    helix.execute(agent, "go", session="s")  # type: ignore[call-arg]
    assert_type(helix.session("s").read_file("a", checkpoint_id="c"), bytes)
    helix.session("s").messages(limit="all")  # type: ignore[arg-type]
