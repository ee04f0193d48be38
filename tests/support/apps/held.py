"""Agents whose tools go on until a line appears among the effects. A message names the tool."""

import asyncio
import time

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.apps.effects import Effects


def pay() -> str:
    """Waits in a thread."""
    Effects().add("pay")
    while "go" not in Effects().lines:
        time.sleep(0.02)
    return "paid"


async def hog() -> str:
    """Waits on the event loop, and blocks it."""
    Effects().add("hog")
    while "yield" not in Effects().lines:
        time.sleep(0.02)
    return "hogged"


async def linger() -> str:
    """Waits for as long as the run does."""
    Effects().add("linger")
    while "leave" not in Effects().lines:
        await asyncio.sleep(0.02)
    return "lingered"


def obey(request):
    names = request.messages[0].text.split()
    step = sum(message.role == "assistant" for message in request.messages)
    return call(names[step]) if step < len(names) else request.messages[-1].text


agents = [Agent("a", model=ScriptedModel(obey), tools=[tool(pay, timeout=60), hog, linger])]
