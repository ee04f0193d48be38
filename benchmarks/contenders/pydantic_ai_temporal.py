"""Pydantic AI on Temporal, as it comes or with a handler that continues as new."""

import asyncio
from uuid import uuid4

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from pydantic_ai.messages import ModelMessage
from temporalio import workflow
from temporalio.worker import Worker

from benchmarks.contenders.on_temporal import connect, turns_on
from benchmarks.contenders.pydantic_ai_parts import NO_LIMITS, history_of, model
from benchmarks.contenders.workload import filler, setting, take_orders


async def fetch(size: int) -> str:
    """Get some text."""
    return filler(size)


def go_on_afresh(context):
    workflow.continue_as_new(args=[0, context.messages])


handler = go_on_afresh if setting("VARIANT") == "continuing" else None
agent = Agent(
    model,
    name="contender",
    tools=[fetch],
    capabilities=[TemporalDurability(continue_as_new=handler)],
)


@workflow.defn(name="turn", sandboxed=False)
class Turn:
    @workflow.run
    async def run(self, history: int, carried: list[ModelMessage] | None) -> str:
        prompt, messages = (None, carried) if carried else ("Go.", history_of(history))
        return (await agent.run(prompt, message_history=messages, usage_limits=NO_LIMITS)).output


async def main():
    client = await connect(PydanticAIPlugin())
    async with Worker(
        client, task_queue=uuid4().hex, workflows=[Turn], plugins=[AgentPlugin(agent)]
    ) as worker:
        await take_orders(turns_on(worker, lambda work: [work.history, None]))


if __name__ == "__main__":
    asyncio.run(main())
