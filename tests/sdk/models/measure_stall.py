"""Prints how long a request with 12,000 messages holds up the event loop, for each format."""

import asyncio
import multiprocessing
import os
import time

from helix_temporal.core.messages import Message, ToolCallPart, ToolResultPart
from helix_temporal.models import ModelRequest, resolve_model
from tests.support.wire import MODELS, Wire

TEXT = "x" * 200


def serve(pipe):
    with Wire(lambda request: "Fine") as wire:
        pipe.send(wire.env)
        pipe.recv()


def history():
    for n in range(3000):
        call = ToolCallPart(call_id=f"c{n}", name="add", text='{"a": 1}')
        yield Message.user(TEXT)
        yield Message(role="assistant", parts=[call])
        yield Message.tool(ToolResultPart.of(call.call_id, call.name, TEXT))
        yield Message.assistant(TEXT)


async def longest_stall(model, request):
    asking = asyncio.create_task(model.stream(request, lambda *_: None))
    longest = 0
    while not asking.done():
        started = time.perf_counter()
        await asyncio.sleep(0.002)
        longest = max(longest, time.perf_counter() - started)
    await asking
    return longest


async def main():
    request = ModelRequest(list(history()))
    for model in map(resolve_model, MODELS):
        stalls = [await longest_stall(model, request) for _ in range(5)]
        print(f"{model.name}: {min(stalls):.2f} to {max(stalls):.2f} s")


if __name__ == "__main__":
    # The server gets a process of its own, so that its work isn't counted.
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    os.environ.update(ours.recv())
    asyncio.run(main())
