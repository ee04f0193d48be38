"""What the contenders that are built on OpenAI's Agents SDK share."""

import json

import agents
from temporalio.openai_agents import testing

from benchmarks.contenders.workload import earlier, next_move

agents.set_tracing_disabled(True)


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


models = testing.TestModelProvider(Scripted())


async def last_words(tool, history):
    """Run the turn, after that many earlier messages."""
    lines = [*earlier(history), ("user", "Go.")]
    messages = [{"role": role, "content": text} for role, text in lines]
    agent = agents.Agent(name="contender", tools=[tool])
    return (await agents.Runner.run(agent, messages, max_turns=1000)).final_output
