"""OpenAI's Agents SDK on Temporal. In `local`, both the model and the tool are local activities."""

import asyncio
from uuid import uuid4

from agents import function_tool
from temporalio import workflow
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import Worker

from benchmarks.contenders.on_temporal import (
    IS_LOCAL,
    TIMEOUT,
    connect,
    fetch,
    fetch_locally,
    turns_on,
)
from benchmarks.contenders.openai_agents_parts import last_words, models
from benchmarks.contenders.workload import take_orders

if IS_LOCAL:
    tool = function_tool(fetch_locally, name_override="fetch", failure_error_function=None)
else:
    tool = activity_as_tool(fetch, start_to_close_timeout=TIMEOUT)


@workflow.defn(name="turn", sandboxed=False)
class Turn:
    @workflow.run
    async def run(self, history: int) -> str:
        return await last_words(tool, history)


async def main():
    options = ModelActivityParameters(start_to_close_timeout=TIMEOUT, use_local_activity=IS_LOCAL)
    client = await connect(OpenAIAgentsPlugin(model_params=options, model_provider=models))
    async with Worker(
        client, task_queue=uuid4().hex, workflows=[Turn], activities=[fetch]
    ) as worker:
        await take_orders(turns_on(worker, lambda work: [work.history]))


if __name__ == "__main__":
    asyncio.run(main())
