"""Checks that a worker serves the run that a command has started."""

import shlex

from helix_temporal import ErrorCode, Run, SessionStore
from helix_workers.cli.options import Connection
from helix_workers.cli.output.terminal import visible


async def no_worker_warning(store: SessionStore, run: Run, connection: Connection) -> str | None:
    """A warning that says how to start a worker, or None if `run` has one or has ended."""
    session = await store.transactor.load(run.session_id)
    record = await store.run_record(session, run.id)
    if record.ended_at or await store.leases.is_served(record.route.task_queue):
        return None
    version = (await store.deployments.load(session.app)).find(record.route.version)
    worker = ["helix", "worker", "APP", *connection.flags]
    if version and version.named:  # A chat doesn't take a named version's runs.
        remedy = f"`{shlex.join([*worker, '--version', version.name])}`"
    else:
        remedy = f"`{connection.suggest_chat(run.session_id)}` or `{shlex.join(worker)}`"
    return (
        f"No worker is there to go on with the turn, so it waits. Run {visible(remedy)}. "
        f"({ErrorCode.FRAMEWORK_NO_WORKER})"
    )
