"""An agent whose `on_complete` hangs the first time, for a test to kill its worker there."""

import asyncio

from helix_temporal import Agent, Hooks
from helix_temporal.testing import ScriptedModel
from tests.support.apps.effects import Effects


async def notify(ctx, event):
    if Effects().add(f"{event.output.text} {ctx.idempotency_key}") == 1:
        await asyncio.Event().wait()


agents = [Agent("a", model=ScriptedModel("done"), hooks=Hooks(on_complete=notify, timeout=3))]
