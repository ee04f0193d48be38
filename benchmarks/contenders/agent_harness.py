"""Temporal's Agent Harness around OpenAI's Agents SDK, with no approvals and no streamed tokens.

A session is a workflow, and its client reads the reply from the session's stream of events. In
`local`, both the model and the tool are local activities.
"""

import asyncio
from contextlib import aclosing
from uuid import uuid4

from pydantic import BaseModel
from temporal_agent_harness.ai_sdks.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporal_agent_harness.ai_sdks.openai_agents_harness import as_openai_agent_tool
from temporal_agent_harness.harness import AgentWorkflowRunner, agent
from temporal_agent_harness.harness.agent_client import AgentClient
from temporal_agent_harness.harness.agent_protocol import (
    AgentConfig,
    AgentEventType,
    ToolApprovalPolicy,
)
from temporal_agent_harness.plugin import AgentHarnessPlugin
from temporal_agent_harness.utils.large_payload import local_payload_storage
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.worker import Worker

from benchmarks.contenders import on_temporal
from benchmarks.contenders.on_temporal import IS_LOCAL, TIMEOUT, connect, fetch_locally, started
from benchmarks.contenders.openai_agents_parts import last_words, models
from benchmarks.contenders.workload import filler, setting, take_orders


@(agent.tool_defn() if IS_LOCAL else agent.activity_tool_defn())
async def fetch(size: int) -> str:
    """Get some text."""
    return await fetch_locally(size) if IS_LOCAL else filler(size)


class Go(BaseModel):
    """The number of messages before the turn."""

    history: int


class Reply(BaseModel):
    """The model's last words."""

    words: str


@agent.defn(name="turn", workflow_options=agent.WorkflowDefnOptions(sandboxed=False))
class Session:
    @agent.init
    def __init__(self, config: AgentConfig) -> None:
        self._runner = AgentWorkflowRunner(
            config,
            stream=WorkflowStream(),
            approval_policy_default=ToolApprovalPolicy.dangerously_skip_all(),
        )

    @agent.accepts
    async def go(self, message: Go) -> Reply:
        """Run one turn."""
        tool = as_openai_agent_tool(self._runner, fetch)
        return Reply(words=await last_words(tool, message.history))


async def ask(client, id, history):
    events = await AgentClient(client, id).send_message(
        "go", {"history": history}, on_item=lambda item, _: item, timeout=None
    )
    async with aclosing(events):
        async for item in events:
            if isinstance(item, Exception):
                raise item
            if item.event.type == AgentEventType.MESSAGE_HANDLER_END:
                return item.event.output["words"]
    raise RuntimeError("The turn ended without a reply.")


async def main():
    options = ModelActivityParameters(start_to_close_timeout=TIMEOUT, use_local_activity=IS_LOCAL)
    storage = local_payload_storage(base_dir=setting("FOLDER"))
    client = await connect(
        OpenAIAgentsPlugin(model_params=options, model_provider=models),
        AgentHarnessPlugin(tools=[fetch], large_payload_offload=storage),
    )
    activities = [on_temporal.fetch] if IS_LOCAL else []
    worker = Worker(client, task_queue=uuid4().hex, workflows=[Session], activities=activities)
    async with worker, asyncio.TaskGroup() as closing:

        async def turn(work, id):
            async with started(worker, id, AgentConfig()) as session:
                words = await ask(client, id, work.history)
            closing.create_task(
                session.signal("close")
            )  # Helix's client doesn't wait for it either.
            return words

        await take_orders(turn)


if __name__ == "__main__":
    asyncio.run(main())
