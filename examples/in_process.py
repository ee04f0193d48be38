"""Services, a worker and a client in one process. The model is scripted, so it needs no key.

python examples/in_process.py
"""

import asyncio
from dataclasses import replace

from expenses import Book, bookkeeper

from helix_temporal.testing import ScriptedModel, call
from helix_workers import local

script = ScriptedModel(
    call("add_expense", what="Lunch", amount="12.50", category="food"),
    "I have recorded 12.50 for lunch.",
)
agent = replace(bookkeeper, model=script)


async def main() -> None:
    async with local([agent]) as helix:
        run = await helix.execute(agent, "Lunch was 12.50")
        async for event in run.events():
            if event.type == "tool_start":
                print("Calling", event.name)
            elif event.type == "text_delta":
                print(event.text, end="", flush=True)

        result = await run.result()
        info = await helix.session(run.session_id).info()
        book = Book.model_validate(info.state)
        print(f"\nThe run is {result.status}. Expenses in the book: {len(book.expenses)}")


if __name__ == "__main__":
    asyncio.run(main())
