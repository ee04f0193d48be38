"""An agent that keeps your expenses. Each session is a book of its own.

helix run examples/expenses.py "Lunch was 12.50 and the taxi 23" --session trip
helix run examples/expenses.py "What have I spent so far?" --session trip
helix chat examples/expenses.py --session trip    # "Remove the taxi" asks for your approval
"""

import datetime
from collections import defaultdict
from decimal import Decimal

from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool


class Expense(BaseModel):
    what: str
    amount: Decimal
    category: str
    day: datetime.date


class Book(BaseModel):
    """The session's state. A tool's changes to it are committed with the tool's result."""

    expenses: dict[int, Expense] = {}
    last_number: int = 0


@tool
def add_expense(
    ctx: ToolContext[Book],
    what: str,
    amount: Decimal,
    category: str,
    day: datetime.date | None = None,
) -> str:
    """Record an expense.

    Args:
        what: What the money was for.
        amount: How much it was. A refund is negative.
        category: One word, such as food, travel or home.
        day: When it was spent, if not today.
    """
    book = ctx.state
    book.last_number += 1
    book.expenses[book.last_number] = Expense(
        what=what, amount=amount, category=category.lower(), day=day or datetime.date.today()
    )
    return f"Recorded as number {book.last_number}."


@tool(approval=True)  # The session waits, for as long as it takes, until someone says yes or no.
def remove_expense(ctx: ToolContext[Book], number: int) -> str:
    """Remove an expense that was recorded by mistake."""
    if number not in ctx.state.expenses:
        raise ValueError(f"There is no expense number {number}.")  # The model reads this.
    return f"Removed {ctx.state.expenses.pop(number).what}."


@tool(idempotent=True)
def list_expenses(ctx: ToolContext[Book]) -> dict[int, Expense]:
    """List every expense, by its number."""
    return ctx.state.expenses


@tool(idempotent=True)
def totals(ctx: ToolContext[Book], since: datetime.date = datetime.date.min) -> dict[str, object]:
    """Add up the expenses, in all and by category."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for expense in ctx.state.expenses.values():
        if expense.day >= since:
            sums[expense.category] += expense.amount
    return {"total": sum(sums.values(), Decimal()), "by_category": sums}


@tool(idempotent=True)
def today() -> str:
    """Today's date, for working out days such as "last Friday"."""
    return f"{datetime.date.today():%A %Y-%m-%d}"


bookkeeper = Agent(
    "bookkeeper",
    model="anthropic:claude-sonnet-4-6",
    instructions="You keep the user's expenses. Leave the arithmetic to the tools. Be brief.",
    tools=[add_expense, remove_expense, list_expenses, totals, today],
    state=Book,
)
