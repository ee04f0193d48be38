"""The agents that the benchmarks of memory and streaming serve with `helix worker`."""

import os

from helix_temporal import Agent, Message, tool
from helix_temporal.models import Model, ModelReply
from helix_temporal.testing import call


class OneCall(Model):
    """Calls a tool and then answers. Unlike a `ScriptedModel`, it keeps no requests."""

    name = "one-call"

    def __init__(self, tool):
        self._tool = tool

    async def stream(self, request, on_delta):
        if request.messages[-1].role == "tool":
            on_delta("text", "Done.")
            return ModelReply(Message.assistant("Done."))
        return ModelReply(Message(role="assistant", parts=(call(self._tool.name),)))


@tool
async def fetch() -> str:
    """Get some text."""
    return "x" * 1000


@tool(client=True)
def ask_user() -> str:
    """Ask the user."""


talker = Agent("talker", model=f"openai-chat:{os.environ.get('PACE')}")
fetcher = Agent("fetcher", model=OneCall(fetch), tools=[fetch])
asker = Agent("asker", model=OneCall(ask_user), tools=[ask_user])
