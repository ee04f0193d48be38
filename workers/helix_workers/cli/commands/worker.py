"""`helix worker`: serves agents until a signal stops it."""

import gc
import logging
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter
from cyclopts.validators import Number

from helix_activities.runtime.metrics import Meters
from helix_temporal import HelixError
from helix_temporal.engine.choice import TEMPORAL
from helix_workers import Worker
from helix_workers.cli.exit_codes import FAILED, OK
from helix_workers.cli.load_app import load_agents
from helix_workers.cli.load_workflows import load_workflows
from helix_workers.cli.open_files import allow_open_files
from helix_workers.cli.options import FROM_ENVIRONMENT, AppSpec, Connection, ModelName, Verbose
from helix_workers.cli.output.logging import JsonLines, show_whole_log
from helix_workers.cli.output.terminal import Terminal, standard_terminal
from helix_workers.cli.signals import SignalledError, until_signalled
from helix_workers.cli.timing_flags import NO_TIMING_FLAGS, TimingFlags, timing_of
from helix_workers.health.readiness import Readiness, check_store
from helix_workers.worker import DEFAULT_CONCURRENCY

logger = logging.getLogger("helix.worker")

READY = "Worker ready"


@Parameter(name="*", group=Group("Operation", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Operation:
    """The options for a worker's capacity, probes and logs."""

    port: Annotated[
        int | None, Parameter(env_var="HELIX_PORT", validator=Number(gte=0, lte=65535))
    ] = None
    """Serve `/healthz`, `/readyz` and `/metrics` here. 0 is any free port."""
    host: Annotated[str, Parameter(env_var="HELIX_HOST")] = "127.0.0.1"
    """The address for `--port`. Default: `127.0.0.1`."""
    concurrency: Annotated[
        int, Parameter(env_var="HELIX_CONCURRENCY", validator=Number(gte=1, lte=1_000_000))
    ] = DEFAULT_CONCURRENCY
    """Model requests and tool calls at once. Default: 1000."""
    log_format: Annotated[Literal["text", "json"], Parameter(env_var="HELIX_LOG_FORMAT")] = "text"
    """Default: `text`."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Parameter(env_var="HELIX_LOG_LEVEL")
    ] = "info"
    """Default: `info`."""


BY_DEFAULT = Operation()


def worker(
    source: AppSpec,
    /,
    *,
    version: Annotated[
        str | None,
        Parameter(
            env_var="HELIX_VERSION", help="The version's name. Default: a hash of the agents' code."
        ),
    ] = None,
    task_queue: Annotated[
        str | None,
        Parameter(
            env_var="HELIX_TASK_QUEUE",
            help="The queue to poll. On a tool's queue, only its calls are run.",
        ),
    ] = None,
    model: Annotated[ModelName, Parameter(env_var="HELIX_MODEL")] = None,
    verbose: Annotated[Verbose, Parameter(env_var="HELIX_VERBOSE")] = False,
    connection: Connection = FROM_ENVIRONMENT,
    operation: Operation = BY_DEFAULT,
    timing: TimingFlags = NO_TIMING_FLAGS,
) -> int:
    """Serve until SIGTERM or SIGINT, then finish the running activities and exit 0."""
    terminal = standard_terminal()
    lines = JsonLines(version=version) if operation.log_format == "json" else None
    level = logging.getLevelNamesMapping()["DEBUG" if verbose else operation.log_level.upper()]
    try:
        try:
            agents = load_agents(source, model=model)
        finally:
            show_whole_log(terminal, level, lines)  # After the app, which may set up its own.
        allow_open_files(operation.concurrency)
        unstarted = Worker(
            agents,
            version=version,
            task_queue=task_queue,
            max_concurrent_activities=operation.concurrency,
            timing=timing_of(timing),
            **load_workflows(source, agents),
            **connection.options,
        )
        names = ", ".join(agent.name for agent in agents)
        with suppress(SignalledError):
            until_signalled(_serve(unstarted, names, operation, terminal, lines))
    except HelixError as error:
        if not lines:
            raise
        logger.error("%s", error.message, extra={"code": error.code})
        return FAILED
    return OK


async def _serve(
    worker: Worker, names: str, operation: Operation, terminal: Terminal, lines: JsonLines | None
) -> None:
    readiness = Readiness()
    readiness.services["store"] = lambda: check_store(worker.store, worker.app)
    async with _probes(worker, operation, readiness) as url, worker:
        if ping := worker._serving.ping:
            readiness.services[worker._engine.name] = ping
        gc.freeze()  # Keeps imported code out of full collections, which stall every session.
        work = f"version {worker.version}" if worker.version else "tool calls only"
        ready = f"{READY}: {names} (app {worker.app}, {work}, task queue {worker.task_queue})"
        ready += f" on {url}" if url else ""
        if lines:
            lines.fields.update(app=worker.app, version=worker.version)
            ready = lines.format(
                logger.makeRecord(logger.name, logging.INFO, "", 0, ready, (), None)
            )
        try:
            readiness.worker = "ok"
            terminal.write(f"{ready}\n")
            await worker.wait()
        finally:
            readiness.worker = "stopping"
            logger.info("Stopping, once the activities that are running have finished.")


def _probes(
    worker: Worker, operation: Operation, readiness: Readiness
) -> AbstractAsyncContextManager[str | None]:
    """Set up the engine's metrics, which must come before it starts, and serve `--port`."""
    metrics_url = None
    if worker._engine is TEMPORAL:
        from helix_workers.temporal.telemetry import set_up_runtime

        metrics_url = set_up_runtime(
            forward_log=operation.log_format == "json", export_metrics=operation.port is not None
        )
    if operation.port is None:
        return nullcontext()
    from helix_workers.health.meter import PrometheusMeter
    from helix_workers.health.probes import serving_probes  # FastAPI is slow to import.

    if worker._engine is TEMPORAL:
        return serving_probes(operation.host, operation.port, readiness, metrics_url)
    meter = PrometheusMeter()
    worker._context.meters = Meters(meter, worker._context.agents)
    return serving_probes(operation.host, operation.port, readiness, meter)
