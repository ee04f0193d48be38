"""The worker process of `helix dev`, which lives no longer than its socket to that command."""

import logging
import os
import signal
import socket
import sys
import threading
from contextlib import suppress

from helix_workers import Timing, Worker
from helix_workers.cli.dev.worker_messages import ORDERS, STOP
from helix_workers.cli.exit_codes import OK, exit_status
from helix_workers.cli.load_app import load_agents
from helix_workers.cli.load_workflows import loops_for
from helix_workers.cli.output.logging import show_whole_log
from helix_workers.cli.output.terminal import standard_terminal
from helix_workers.cli.signals import until_signalled

logger = logging.getLogger("helix.worker")

LONGEST_STOP = Timing.grace + 10


def serve(line: socket.socket) -> int:
    """Read the orders, and serve until told to stop."""
    line.set_inheritable(False)
    with line.makefile("rb", buffering=0) as unbuffered:
        orders = ORDERS.validate_json(unbuffered.readline())
    threading.Thread(target=_obey, args=[line], name="helix-dev", daemon=True).start()
    agents = load_agents(orders.source, model=orders.model)
    loops = loops_for(orders.source, agents)
    level = logging.DEBUG if orders.verbose else logging.INFO
    show_whole_log(standard_terminal(), level, None)

    async def work() -> None:
        options = orders.connection.options
        async with Worker(agents, task_queue=orders.task_queue, **loops, **options) as worker:
            line.sendall(", ".join(agent.name for agent in agents).encode(errors="replace"))
            try:
                await worker.wait()
            finally:
                logger.info("Stopping a worker, once its running activities have finished.")

    until_signalled(work())
    return OK


def _obey(line: socket.socket) -> None:
    """Stop in good order when asked, and at once if the command is gone or the app is stuck."""
    with suppress(OSError):
        if line.recv(1) == STOP:
            os.kill(os.getpid(), signal.SIGTERM)
            line.settimeout(LONGEST_STOP)
            line.recv(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: serve(socket.socket(fileno=int(sys.argv[1])))))
