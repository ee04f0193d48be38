"""Agents on the wire server, with tools that leave effects and hang where a test will kill."""

import asyncio
import os
from dataclasses import replace

from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from tests.support.apps.effects import Effects


class Basket(BaseModel):
    items: int = 0


@tool
async def charge(ctx: ToolContext[Basket], hang: bool = False) -> str:
    ctx.state.items += 1
    Effects().add("charge")
    if hang:
        await asyncio.Event().wait()
    return "charged"


@tool(idempotent=True)
async def reserve(ctx: ToolContext[Basket], hangs: int = 0) -> str:
    ctx.state.items += 1
    if Effects().add(f"reserve {ctx.idempotency_key}") <= hangs:
        await asyncio.Event().wait()
    return "reserved"


@tool(approval=True)
def refund() -> str:
    Effects().add("refund")
    return "refunded"


tools = [charge, reserve, refund]
agents = [
    Agent(name, model=os.environ["TEST_MODEL"], tools=tools, state=Basket, local=local)
    for name, local in [("shop", False), ("local-shop", True)]
]
agents.append(replace(agents[0], name="typed-shop", output=Basket))
