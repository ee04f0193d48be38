"""`helix worker`: serves agents until a signal stops it."""

import logging
import sys
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from helix_workers import Worker
from helix_workers.cli.apps import load_agents
from helix_workers.cli.logs import show_log
from helix_workers.cli.loops import loops_for
from helix_workers.cli.options import FROM_ENVIRONMENT, AppSpec, Connection, ModelName, Verbose
from helix_workers.cli.signals import SignalledError, until_signalled
from helix_workers.cli.terminal import Terminal

logger = logging.getLogger("helix.worker")

READY = "Worker ready"


def worker(
    source: AppSpec,
    /,
    *,
    version: Annotated[
        str | None, Parameter(help="The version's name. Default: a hash of the agents' code.")
    ] = None,
    task_queue: Annotated[
        str | None, Parameter(help="The queue to poll. On a tool's queue, only its calls are run.")
    ] = None,
    model: ModelName = None,
    verbose: Verbose = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the running activities and exit 0."""
    agents = load_agents(source, model=model)
    loops = loops_for(source, agents)
    terminal = Terminal(sys.stdout, sys.stderr)
    show_log(terminal, verbose=verbose)

    async def serve() -> None:
        async with Worker(
            agents, version=version, task_queue=task_queue, **loops, **connection.options
        ) as running:
            names = ", ".join(agent.name for agent in agents)
            work = f"version {running.version}" if running.version else "tool calls only"
            terminal.write(
                f"{READY}: {names} (app {running.app}, {work}, task queue {running.task_queue})\n"
            )
            try:
                await running.wait()
            finally:
                logger.info("Stopping, once the activities that are running have finished.")

    with suppress(SignalledError):
        until_signalled(serve())
