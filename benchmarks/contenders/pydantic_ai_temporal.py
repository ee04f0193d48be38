"""Pydantic AI on Temporal. It continues as new, or a long turn would pass the history's limit.

It has no option to ask the model in a local activity, so in `local` only the tool is one.
"""

import asyncio
from uuid import uuid4

from pydantic_ai import Agent, Tool
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from pydantic_ai.messages import ModelMessage
from temporalio import workflow
from temporalio.worker import Worker

from benchmarks.contenders.on_temporal import IS_LOCAL, connect, fetch, fetch_locally, turns_on
from benchmarks.contenders.pydantic_ai_parts import NO_LIMITS, history_of, model
from benchmarks.contenders.workload import take_orders


def go_on_afresh(context):
    workflow.continue_as_new(args=[0, context.messages])


in_the_workflow = Tool(fetch_locally, name="fetch", metadata={"temporal": False})
agent = Agent(
    model,
    name="contender",
    tools=[in_the_workflow if IS_LOCAL else fetch],
    capabilities=[TemporalDurability(continue_as_new=go_on_afresh)],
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
        client,
        task_queue=uuid4().hex,
        workflows=[Turn],
        activities=[fetch],
        plugins=[AgentPlugin(agent)],
    ) as worker:
        await take_orders(turns_on(worker, lambda work: [work.history, None]))


if __name__ == "__main__":
    asyncio.run(main())
