"""Pydantic AI on DBOS, with the tool as a step."""

import asyncio

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.contenders.pydantic_ai_parts import NO_LIMITS, history_of, model
from benchmarks.contenders.workload import filler, setting, take_orders

DBOS(config={"name": "contender", "system_database_url": setting("POSTGRES"), "log_level": "ERROR"})


@DBOS.step()
async def fetch(size: int) -> str:
    """Get some text."""
    return filler(size)


agent = Agent(model, name="contender", tools=[fetch], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def turn(history):
    result = await agent.run("Go.", message_history=history_of(history), usage_limits=NO_LIMITS)
    return result.output


async def main():
    DBOS.launch()
    await take_orders(lambda work, id: turn(work.history))
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
