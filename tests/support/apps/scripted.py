"""An agent that needs no provider, so its worker starts quickly."""

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.apps.effects import Effects


@tool
def note(text: str) -> str:
    Effects().add(text)
    return "noted"


def note_then_answer(request):
    last = request.messages[-1]
    return f"{len(request.messages)} seen" if last.result else call("note", text=last.text)


agents = [Agent("notes", model=ScriptedModel(note_then_answer), tools=[note])]
