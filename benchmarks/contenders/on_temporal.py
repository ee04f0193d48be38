"""The peers get what Helix gives itself: no gzip, an eager start, and no workflow sandbox."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import GrpcCompression

from benchmarks.contenders.workload import filler, setting

IS_LOCAL = "local" in setting("VARIANT")
TIMEOUT = timedelta(minutes=1)


@activity.defn
async def fetch(size: int) -> str:
    """Get some text."""
    return filler(size)


async def fetch_locally(size: int) -> str:
    """Get some text."""
    # No peer has an option for this, but each can run a tool in the workflow, which then does it.
    return await workflow.execute_local_activity(fetch, size, start_to_close_timeout=TIMEOUT)


async def connect(*plugins):
    return await Client.connect(
        setting("TEMPORAL"), plugins=plugins, grpc_compression=GrpcCompression.NONE
    )


@asynccontextmanager
async def started(worker, id, *args):
    """The handle of the worker's workflow `turn`, which is ended if the race gives up on it."""
    handle = await worker.client.start_workflow(
        "turn", args=args, id=id, task_queue=worker.task_queue, request_eager_start=True
    )
    try:
        yield handle
    except asyncio.CancelledError:
        await handle.terminate()
        raise


def turns_on(worker, arguments):
    """A `turn` that runs the worker's workflow of that name, with `arguments(work)`."""

    async def turn(work, id):
        async with started(worker, id, *arguments(work)) as handle:
            return await handle.result()

    return turn
