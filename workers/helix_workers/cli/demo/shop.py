"""The demo's agent. Its tools write to a ledger file that Helix knows nothing about."""

import os
from pathlib import Path

from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call

LEDGER = Path("ledger.txt")
REQUEST = "Charge $42 for order 1017, then ship it."


class Order(BaseModel):
    """The session's state."""

    paid: int = 0
    shipped: bool = False


@tool
def charge_card(ctx: ToolContext[Order], order: int, dollars: int) -> str:
    """Charge the customer's card for an order."""
    _record_call("charge_card")
    ctx.state.paid += dollars
    return f"Charged ${dollars} for order {order}."


@tool
def ship_parcel(ctx: ToolContext[Order], order: int) -> str:
    """Hand a paid order to the courier."""
    _record_call("ship_parcel")
    ctx.state.shipped = True
    return f"Order {order} is with the courier."


def _record_call(name: str) -> None:
    with LEDGER.open("a") as ledger:
        print(name, os.getpid(), file=ledger)


def read_ledger(path: Path) -> list[tuple[str, int]]:
    """The tool's name and the process id of every call in the ledger."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


agent = Agent(
    "shop",
    model=ScriptedModel(
        call("charge_card", order=1017, dollars=42),
        [
            "The payment of $42 went through, so the order is ready to go. I will now hand\n"
            "the parcel to the courier, and let you know as soon as it is on its way.",
            call("ship_parcel", order=1017),
        ],
        "Order 1017 is paid and shipped.",
        delay=0.07,
    ),
    instructions=(
        "You fulfil orders, one tool call at a time. Charge the card first. Then, in one reply, "
        "write about eighty words on what you did and what comes next, and ship the parcel."
    ),
    tools=[charge_card, ship_parcel],
    state=Order,
)
