"""What `helix dev` tells a worker process, over the socket that joins them."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from helix_workers.cli.options import Connection

STOP = b"."


@dataclass(frozen=True)
class Orders:
    """What to serve. It is the socket's first line, and the worker's answer says it is ready."""

    source: str
    model: str | None
    verbose: bool
    task_queue: str
    connection: Connection


ORDERS = TypeAdapter(Orders)
