"""The agents of the benchmark of two workers. Their model is slow, and says which process asked."""

import asyncio
import os

from benchmarks.app import OneCall, fetch
from helix_temporal import Agent, Message
from helix_temporal.models import ModelReply


class Slow(OneCall):
    async def stream(self, request, on_delta):
        await asyncio.sleep(float(os.environ["MODEL_SECONDS"]))
        if request.messages[-1].role == "tool":
            return ModelReply(Message.assistant(str(os.getpid())))
        return await super().stream(request, on_delta)


default = Agent("helix", model=Slow(fetch), tools=[fetch])
local = Agent("helix-local", model=Slow(fetch), tools=[fetch], local=True)
