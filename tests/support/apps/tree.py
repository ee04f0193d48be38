"""A chain of four agents whose last does the deed, on a worker that may kill itself on cue."""

import os
import signal

from helix_temporal import Agent, tool
from helix_temporal.stores.transactor import Transactor
from helix_temporal.testing import ScriptedModel, call
from tests.support.apps.effects import Effects


def deed() -> str:
    Effects().add("deed")
    return "did it"


def relay(first):
    def reply(request):
        last = request.messages[-1]
        return f"[{last.text}]" if last.result else first(last.text)

    return ScriptedModel(reply)


tools = [tool(deed), tool(deed, name="guarded_deed", approval=True)]
agents = [Agent("level3", model=relay(call), tools=tools)]
for level in (2, 1, 0):
    model = relay(lambda text, below=agents[-1].name: call(f"subagent__{below}", message=text))
    agents.append(Agent(f"level{level}", model=model, subagents=[agents[-1]]))


async def apply_and_die(transactor, commits, apply=Transactor.apply):
    """Die just after the commit that writes an event of the type `TEST_DIE_AFTER`."""
    landed = await apply(transactor, commits)
    if landed and any(e.type == cue for commit in commits for e in commit.events_since(0)):
        os.kill(os.getpid(), signal.SIGKILL)
    return landed


if cue := os.environ.get("TEST_DIE_AFTER"):
    Transactor.apply = apply_and_die
