"""Whether a worker is there for a run that a command has started, and what to do if not."""

import sys

from helix_temporal import ErrorCode, Run, SessionStore
from helix_workers.cli.options import Connection
from helix_workers.cli.terminal import Terminal


async def has_worker(store: SessionStore, run: Run) -> bool:
    """A run that has already ended had one."""
    record = await store.run_record(await store.ledger.load(run.session_id), run.id)
    return bool(record.ended_at) or await store.deployments.is_served(record.route.task_queue)


def say_nobody_serves(session_id: str, connection: Connection) -> None:
    """In one line."""
    Terminal(sys.stdout, sys.stderr).warn(
        "No worker is there to go on with the turn, so it waits. Run "
        f"`{connection.suggest_chat(session_id)}` or `helix worker APP`. "
        f"({ErrorCode.FRAMEWORK_NO_WORKER})"
    )
