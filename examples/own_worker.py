"""An agent on a Temporal worker that you already have, beside your own workflows.

It needs a Temporal server, at `TEMPORAL_ADDRESS` or else on this machine, and `ANTHROPIC_API_KEY`.

python examples/own_worker.py
"""

import asyncio
import os
from uuid import uuid4

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from expenses import bookkeeper

    from helix_temporal import connect
    from helix_workers import HelixPlugin

TASK_QUEUE = "back-office"


@workflow.defn
class Greet:
    @workflow.run
    async def run(self, name: str) -> str:
        return f"Hello, {name}."


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    plugin = HelixPlugin([bookkeeper])

    async with Worker(client, task_queue=TASK_QUEUE, workflows=[Greet], plugins=[plugin]):
        print(
            await client.execute_workflow(Greet.run, "Ada", id=uuid4().hex, task_queue=TASK_QUEUE)
        )

        # Any process with the same Temporal server and store can do this part.
        await plugin.ready.wait()
        async with connect(temporal=client) as helix:
            run = await helix.execute("bookkeeper", "Lunch was 12.50")
            result = await run.result()
            print(result.error.message if result.error else result.output)


if __name__ == "__main__":
    asyncio.run(main())
