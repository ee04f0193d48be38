"""A tree of agents whose requests have round prices, but for the leaf's, which have none."""

from dataclasses import replace

from helix_temporal import Agent, Usage
from helix_temporal.testing import ScriptedModel, call


class Priced(ScriptedModel):
    """Each request takes 15 tokens and costs `price`, which `None` leaves unknown."""

    def __init__(self, price, *steps):
        super().__init__(*steps)
        self.price = {"unpriced_requests": 1} if price is None else {"cost": price}

    async def stream(self, request, on_delta):
        usage = Usage(requests=1, input_tokens=10, output_tokens=5, **self.price)
        return replace(await super().stream(request, on_delta), usage=usage)


ask_leaf, ask_middle = (call(f"subagent__{name}", message="go") for name in ("leaf", "middle"))
leaf = Agent("leaf", model=Priced(None, "found"))
middle = Agent("middle", model=Priced(0.01, ask_leaf, "told"), subagents=[leaf])
root = Agent("root", model=Priced(0.25, ask_middle, "one", "two"), subagents=[middle])
