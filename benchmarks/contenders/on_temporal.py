"""The peers get what Helix gives itself: no gzip, an eager start, and no workflow sandbox."""

from datetime import timedelta

from temporalio.client import Client
from temporalio.service import GrpcCompression

from benchmarks.contenders.workload import setting


async def connect(*plugins):
    return await Client.connect(
        setting("TEMPORAL"), plugins=plugins, grpc_compression=GrpcCompression.NONE
    )


def turns_on(worker, arguments):
    """A `turn` that runs the worker's workflow of that name, with `arguments(work)`."""

    def turn(work, id):
        return worker.client.execute_workflow(
            "turn",
            args=arguments(work),
            id=id,
            task_queue=worker.task_queue,
            request_eager_start=True,
            # A workflow task whose payload is too large would be retried for ever.
            execution_timeout=timedelta(seconds=20 + work.steps),
        )

    return turn
