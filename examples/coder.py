"""A coding agent. It works on a copy of your folder, and prints what it changed as a diff.

python examples/coder.py path/to/project "Make the tests pass"

Its shell is not a sandbox, so you are asked before each command.
"""

import asyncio
import sys

from helix_temporal import Agent
from helix_temporal.workspaces import FILE_TOOLS, shell
from helix_workers import local

coder = Agent(
    "coder",
    model="anthropic:claude-sonnet-4-6",
    instructions=(
        "You change the code in your workspace. Read before you edit, keep the change small, "
        "and check it by running it. End with a sentence or two on what you did."
    ),
    tools=[*FILE_TOOLS, shell(approval=True)],
    workspace=True,
)


async def main(folder: str, task: str) -> None:
    async with local([coder]) as helix:
        run = await helix.execute(coder, task, workspace=folder)
        session = helix.session(run.session_id)
        while (result := await run.result()).pending:
            for call in result.pending:
                said = await asyncio.to_thread(input, f"Run {call.arguments['command']!r}? [y/N] ")
                answer = session.approve if said.lower() == "y" else session.deny
                run = (await answer(call.call_id)).run or run
        print(result.error.message if result.error else result.output)

        seeded = (await session.checkpoints())[0]
        for change in await session.diff(seeded.id):
            print(change.diff or f"{change.path} was {change.kind}.\n", end="")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
