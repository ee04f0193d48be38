"""OpenAI's Agents SDK on Temporal, with its tracing off."""

import asyncio
import json
from datetime import timedelta
from uuid import uuid4

import agents
from temporalio import activity, workflow
from temporalio.openai_agents import OpenAIAgentsPlugin, testing
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import Worker

from benchmarks.contenders.on_temporal import connect, turns_on
from benchmarks.contenders.workload import earlier, filler, next_move, take_orders


@activity.defn
async def fetch(size: int) -> str:
    """Get some text."""
    return filler(size)


class Scripted(agents.Model):
    async def get_response(self, system_instructions, input, *_, **__):
        match next_move(input):
            case call_id, arguments:
                reply = testing.ResponseBuilders.tool_call(json.dumps(arguments), "fetch")
                reply.output[0].call_id = reply.output[0].id = call_id
                return reply
            case words:
                return testing.ResponseBuilders.output_message(words)

    def stream_response(self, *_, **__):
        raise NotImplementedError("The workload doesn't stream.")


tool = activity_as_tool(fetch, start_to_close_timeout=timedelta(minutes=1))
agent = agents.Agent(name="contender", tools=[tool])


@workflow.defn(name="turn", sandboxed=False)
class Turn:
    @workflow.run
    async def run(self, history: int) -> str:
        lines = [*earlier(history), ("user", "Go.")]
        messages = [{"role": role, "content": text} for role, text in lines]
        return (await agents.Runner.run(agent, messages, max_turns=1000)).final_output


async def main():
    agents.set_tracing_disabled(True)
    client = await connect(OpenAIAgentsPlugin(model_provider=testing.TestModelProvider(Scripted())))
    async with Worker(
        client, task_queue=uuid4().hex, workflows=[Turn], activities=[fetch]
    ) as worker:
        await take_orders(turns_on(worker, lambda work: [work.history]))


if __name__ == "__main__":
    asyncio.run(main())
