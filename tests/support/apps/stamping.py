"""An agent whose model and tool each say which version they ran on."""

import asyncio
import os
from pathlib import Path

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel, call

VERSION = os.environ["TEST_VERSION"]


async def stamp(model: str, turn: str) -> str:
    with Path("calls").open("a") as calls:
        calls.write(f"{turn}\n")
    if turn.startswith("long"):
        await asyncio.sleep(0.2)
    return VERSION


def reply(request):
    """One call and an answer. A `long` turn keeps calling until there is a file of its name."""
    turn = next(m.text for m in reversed(request.messages) if m.role == "user")
    is_held = turn.startswith("long") and not Path(turn).exists()
    if request.messages[-1].role == "user" or is_held:
        return call("stamp", model=VERSION, turn=turn)
    return f"{VERSION} {turn}"


agents = [Agent("a", model=ScriptedModel(reply), tools=[stamp], max_steps=1000)]
