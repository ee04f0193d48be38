"""Whether a worker is there for a run that a command has started, and what to do if not."""

import shlex

from helix_temporal import ErrorCode, Run, SessionStore
from helix_workers.cli.options import Connection
from helix_workers.cli.output.terminal import standard_terminal, visible


async def has_worker(store: SessionStore, run: Run) -> bool:
    """A run that has already ended had one."""
    record = await store.run_record(await store.transactor.load(run.session_id), run.id)
    return bool(record.ended_at) or await store.deployments.is_served(record.route.task_queue)


async def how_to_serve(store: SessionStore, run: Run, connection: Connection) -> str:
    """The commands that would carry `run` on. A chat doesn't take a named version's runs."""
    session = await store.transactor.load(run.session_id)
    route = (await store.run_record(session, run.id)).route
    version = (await store.deployments.load(session.app)).find(route.version)
    worker = ["helix", "worker", "APP", *connection.flags]
    if version and version.named:
        return visible(f"`{shlex.join([*worker, '--version', version.name])}`")
    return visible(f"`{connection.suggest_chat(run.session_id)}` or `{shlex.join(worker)}`")


def say_nobody_serves(remedy: str) -> None:
    """In one line."""
    standard_terminal().warn(
        f"No worker is there to go on with the turn, so it waits. Run {remedy}. "
        f"({ErrorCode.FRAMEWORK_NO_WORKER})"
    )
