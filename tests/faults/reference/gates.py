"""An agent whose every model request and tool body stands at a gate until the test opens it."""

import asyncio
import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from helix_temporal.core.messages import ToolCallPart, Usage
from helix_temporal.models import Model, ModelReply
from tests.faults.reference.history import HOURS_TO_ANSWER


def call_of(call_id, tool):
    """A model's call. What it tells a child is its id, so that becomes the child's title."""
    companion = {"name": "bo"}
    name, arguments = {
        "delegate": ("subagent__clerk", {"message": call_id}),
        "spawn": ("companion__spawnAgent", companion | {"agent": "clerk", "message": call_id}),
        "tell": ("companion__sendMessage", companion | {"message": call_id}),
        "join": ("companion__waitForResult", companion),
        "terminate": ("companion__terminateChild", companion),
    }.get(tool, (tool, {}))
    return ToolCallPart(call_id=call_id, name=name, text=json.dumps(arguments))


class Ledger(BaseModel):
    credits: int = 0


@dataclass(eq=False)
class Gate:
    session_id: str
    name: str
    """A call's id, or `model`."""
    on_delta: object = None
    model: object = None
    """The reference model of its session, whose id a branch may take over."""
    task: asyncio.Task = field(default_factory=asyncio.current_task)
    outcome: asyncio.Future = field(default_factory=asyncio.Future)
    next_gate: asyncio.Future = field(default_factory=asyncio.Future)
    """Done if its activity comes to another gate, as it does when a step is quick."""

    async def open(self, outcome):
        """Have it give or raise `outcome`, and wait until its activity has dealt with that."""
        self.outcome.set_result(outcome)
        await asyncio.wait([self.task, self.next_gate], return_when=asyncio.FIRST_COMPLETED)


class Gates(Model):
    name = "gates"

    def __init__(self):
        self.held = []
        self.stragglers = []
        """Those that were cancelled, and took no notice."""
        self.ignores_cancellation = False
        self.arrivals = []
        self._last_gate = ContextVar("last_gate", default=None)

    def find(self, session_id, name):
        return next(g for g in self.held if (g.session_id, g.name) == (session_id, name))

    async def stream(self, request, on_delta):
        reply = await self.hold(Gate(request.session_id, "model", on_delta), request.messages)
        return ModelReply(reply, usage=Usage(requests=1))

    async def hold(self, gate, messages=()):
        self.arrivals.append((gate.session_id, gate.name, tuple(messages)))
        self.held.append(gate)
        if (last := self._last_gate.get()) and last.task is gate.task:
            last.next_gate.set_result(gate)
        self._last_gate.set(gate)
        try:
            await asyncio.shield(gate.outcome)
        except asyncio.CancelledError:
            if not self.ignores_cancellation:
                raise
            self.stragglers.append(gate)
        finally:
            self.held.remove(gate)
        if isinstance(outcome := await gate.outcome, Exception):
            raise outcome
        return outcome

    def agent(self):
        def timeout(name):  # Short of the hour, since the clock also runs by itself.
            return timedelta(hours=HOURS_TO_ANSWER[name], minutes=-30)

        @tool
        async def credit(ctx: ToolContext[Ledger]) -> str:
            """Add a credit."""
            ctx.state.credits += 1
            return await self.hold(Gate(ctx.session_id, ctx.call_id))

        @tool(local=False)
        async def send(ctx: ToolContext[None]) -> str:
            """Send a letter."""
            return await self.hold(Gate(ctx.session_id, ctx.call_id))

        @tool(approval=True, timeout=timeout("refund"))
        async def refund(ctx: ToolContext[None]) -> str:
            """Pay money back."""
            return await self.hold(Gate(ctx.session_id, ctx.call_id))

        @tool(client=True, timeout=timeout("ask"))
        def ask() -> str:
            """Ask the user."""

        @tool(client=True)
        def ask_patiently() -> str:
            """Ask the user, and wait for ever."""

        tools = [credit, send, refund, ask, ask_patiently]
        children = {"subagents": ["clerk"], "companions": ["clerk"]}
        return Agent("clerk", model=self, tools=tools, state=Ledger, max_steps=1000, **children)
