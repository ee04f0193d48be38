"""Agents whose own code ends the worker's process, each at another place."""

import asyncio
import os

from pydantic import BaseModel, model_validator

from helix_temporal import Agent, Hooks, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.apps.effects import Effects


def die(*_):
    Effects().add("died")
    os._exit(1)


async def notify(ctx, event):
    if ctx.session_id == "harmless":
        Effects().add("began")
        await asyncio.sleep(1)  # It is at work whenever the other kills their worker.
    elif "fixed" not in Effects().lines:
        await asyncio.sleep(0.7)
        die()
    Effects().add(f"notified {ctx.session_id}")


class Lethal(BaseModel):
    check = model_validator(mode="after")(lambda self: die())


def agent(name, approval=False, **options):
    wave = tool(lambda: "hi", name="wave", approval=approval)
    return Agent(name, model=ScriptedModel(call("wave"), "done"), tools=[wave], **options)


agents = [
    agent("on_complete", hooks=Hooks(on_complete=notify, timeout=2)),
    agent("before_model", hooks=Hooks(before_model=die)),
    agent("before_tool", hooks=Hooks(before_tool=die)),
    agent("approval", approval=lambda: die()),
    agent("stop_when", stop_when=die),
    agent("local_stop_when", stop_when=die, local=True),
    agent("state", state=Lethal),
]
