"""What one request in each provider's format costs, by the length of the history."""

import asyncio
import json
import os
import sys
import time
from statistics import median
from unittest.mock import patch

from benchmarks.rig import running
from helix_temporal.core.messages import Message, ToolCallPart, ToolResultPart
from helix_temporal.models import ModelRequest, resolve_model
from helix_temporal.models.lookup import look_up
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES, Wire

FORMATS = {RESPONSES: "OpenAI Responses", CHAT: "OpenAI chat", ANTHROPIC: "Anthropic"}
LENGTHS = (100, 2_000, 10_000)
STEPS = 9
TICK = 0.001


async def measure(rig, lengths=LENGTHS):
    """The stand-in has a process of its own, so that its CPU time isn't counted."""
    figures = {}
    async with running(__name__) as wire:
        with patch.dict(os.environ, json.loads(wire.greeting)):
            models = {title: resolve_model(name) for name, title in FORMATS.items()}
            for name, title in FORMATS.items():
                models[f"{title}, as an object"] = resolve_model(look_up(name))
        for title, model in models.items():
            for length in lengths[:2]:  # Connections are opened, and the libraries' caches fill.
                await _step(model, _history(length))
            figures[title] = {str(length): await _session(model, length) for length in lengths}
    return figures


async def _session(model, length):
    """One that a worker takes up at `length` messages, and then runs for some steps."""
    messages = _history(length)
    cpu, stalls = zip(*[await _step(model, messages) for _ in range(1 + STEPS)], strict=True)
    return {
        "first_cpu_ms": 1000 * cpu[0],
        "cpu_ms": 1000 * median(cpu[1:]),
        "stall_ms": 1000 * median(stalls),
        "longest_stall_ms": 1000 * max(stalls),
    }


def _history(length):
    """Turns of four messages, three of them with 200 characters of text."""
    messages = [Message.user("Hi")]
    for n in range(length // 4):
        text, call = f"{n:x<200}", ToolCallPart(call_id=f"c{n}", name="add", text='{"a": 1}')
        messages += [
            Message.assistant(text),
            Message.user(text),
            Message(role="assistant", parts=(call,)),
            Message.tool(ToolResultPart.of(call.call_id, call.name, text)),
        ]
    return messages


async def _step(model, messages):
    """The CPU time and the event loop's longest stall, in seconds."""
    cpu, stall = time.process_time(), 0
    asking = asyncio.create_task(model.stream(ModelRequest(messages), lambda *_: None))
    while not asking.done():
        began = time.perf_counter()
        await asyncio.sleep(TICK)
        stall = max(stall, time.perf_counter() - began - TICK)
    messages += [(await asking).message, Message.user("Go on.")]
    return time.process_time() - cpu, stall


if __name__ == "__main__":
    with Wire(lambda request: "Fine", keep=1) as stand_in:
        print(json.dumps(stand_in.env), flush=True)
        sys.stdin.read()
