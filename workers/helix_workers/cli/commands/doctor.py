"""`helix doctor`: checks a deployment, and says what to change."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from helix_temporal import HelixError
from helix_temporal.config.settings import Settings
from helix_temporal.core.deployment import Version
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.redaction import redact
from helix_temporal.engine.choice import EngineKind, engine_of
from helix_temporal.engine.options import ConnectOptions
from helix_temporal.engine.protocol import EngineUnavailableError
from helix_temporal.engine.tenure import Tenure
from helix_temporal.stores import SessionStore, backend_for, stream_for
from helix_temporal.stores.backends.health_checks import Finding, HealthCheckable, HealthReport
from helix_temporal.stores.bucket import Bucket
from helix_temporal.stores.cleanups import OVERDUE, due_cleanups, list_cleanups, workflows_of
from helix_temporal.stores.connection import settings_of, store_url, stream_url
from helix_temporal.stores.migrations import refuse_newer
from helix_temporal.stores.offload import used_buckets
from helix_temporal.stores.reader import map_backend_errors
from helix_workers.cli.exit_codes import FAILED, OK
from helix_workers.cli.options import FROM_ENVIRONMENT, Connection
from helix_workers.cli.output.terminal import one_line, standard_terminal
from helix_workers.cli.signals import blocking

if TYPE_CHECKING:
    from helix_temporal.coding import CodingAgent


@blocking
async def doctor(
    source: Annotated[
        str | None, Parameter(name="APP", help="Also try these agents' sandboxes and programs.")
    ] = None,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json", help="Print one JSON object.")] = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Check without changing anything, and exit 1 if a check fails. A warning is no failure."""
    terminal, findings = standard_terminal(), []
    logging.getLogger("helix").addHandler(logging.NullHandler())  # The log would only repeat them.
    async for finding in _findings(connection.options, source):
        findings.append(finding)
        if not as_json:
            terminal.write(f"{finding.status:8} {finding.check:19}{one_line(finding.detail)}\n")
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        terminal.write(json.dumps({"ok": healthy, "checks": list(map(asdict, findings))}) + "\n")
    return OK if healthy else FAILED


async def _findings(options: ConnectOptions, source: str | None) -> AsyncIterator[Finding]:
    settings, kind = settings_of(options), engine_of(options)
    engines = {"temporal": _temporal, "dbos": _dbos, "process": _process, "cloudflare": _cloudflare}
    checks = {
        kind.name: engines[kind.name](options),
        "store": _store(settings, kind),
        "stream": _stream(settings),
        "blobs": _blobs(settings),
        "sandbox": _machine(source),
    }
    for name, findings in checks.items():
        try:
            async for finding in findings:
                yield finding
        except HelixError as error:
            yield _failure(name, error)


async def _temporal(options: ConnectOptions) -> AsyncIterator[Finding]:
    from helix_temporal.engine.temporal.connection import open_temporal

    async with open_temporal(options) as client:
        address = redact(client.service_client.config.target_host)
    yield Finding("temporal", "ok", f"{address}, namespace {client.namespace}")


async def _dbos(options: ConnectOptions) -> AsyncIterator[Finding]:
    from helix_temporal.engine.dbos.health import check_database

    settings = settings_of(options)
    async with store_url(settings) as url:
        yield await check_database(settings, url)


async def _process(options: ConnectOptions) -> AsyncIterator[Finding]:
    yield Finding("process", "ok", "one worker runs the app, and there is no server")


async def _cloudflare(options: ConnectOptions) -> AsyncIterator[Finding]:
    from helix_temporal.engine.cloudflare.health import check_worker

    settings = settings_of(options)
    async with store_url(settings) as url:
        yield await check_worker(settings, url)


async def _callbacks(settings: Settings, url: str, store: SessionStore) -> AsyncIterator[Finding]:
    from helix_temporal.engine.cloudflare.health import check_callbacks

    with suppress(EngineUnavailableError, InvalidInputError):  # `_cloudflare` has reported those.
        async for finding in check_callbacks(settings, url, store):
            yield finding


async def _store(settings: Settings, kind: EngineKind) -> AsyncIterator[Finding]:
    async with store_url(settings) as url:
        backend = backend_for(url)
        if not isinstance(backend, HealthCheckable):
            yield Finding("store", "warning", f"{url}, which is lost when its process ends.")
            return
        try:
            health = await map_backend_errors(backend.check_health())
        except HelixError as error:
            yield _failure("store", error, f"{redact(url)}: ")
            return
        yield Finding("store", "ok", redact(url))
        yield _migrations(health)
        for finding in health.findings:
            yield finding
        # Opening the store at any other format would migrate it, or be refused.
        if health.found == health.known and not health.lacks_additions:
            async with SessionStore(backend) as store:
                try:
                    await Tenure(store, settings.app, kind).check()
                except HelixError as error:
                    yield _failure("engine", error)
                yield await _workers(store, settings.app)
                if kind.name == "cloudflare":
                    async for finding in _callbacks(settings, url, store):
                        yield finding
                if outdated := await store.transactor.formats.held_back_by(settings.app):
                    yield _format_held_back(outdated)
                async for finding in _buckets_in_use(store, settings):
                    yield finding
                if stuck := await _stuck_deletes(store, settings.app, kind):
                    yield stuck
        else:
            why = "is of another release" if health.found else "is new"
            yield Finding("workers", "warning", f"not checked, since the store {why}.")


async def _stream(settings: Settings) -> AsyncIterator[Finding]:
    async with stream_url(settings) as url:
        if url is None:
            yield Finding("stream", "ok", "the store")
            return
        stream = stream_for(url)
        await stream.open()
        try:
            await map_backend_errors(stream.read_deltas("doctor", 0, 0))
            yield Finding("stream", "ok", redact(url))
        except HelixError as error:
            yield _failure("stream", error, f"{redact(url)}: ")
        finally:
            await stream.close()


async def _blobs(settings: Settings) -> AsyncIterator[Finding]:
    if settings.blobs:
        bucket = Bucket(settings.blobs)
        await bucket.check()
        yield Finding("blobs", "ok", bucket.url)


async def _machine(source: str | None) -> AsyncIterator[Finding]:
    if source is None:
        return
    from helix_workers.cli.load_app import load_agents
    from helix_workers.sandboxes import check_sandbox, coding_agents, sandboxes_of, what_runs

    agents = load_agents(source)
    for agent in agents:  # The list grows by those that only another agent names.
        others = (*agent.subagents, *agent.companions, *agent.handoffs)
        agents += [each for each in others if not isinstance(each, str) and each not in agents]
    for agent, _, sandbox in sorted(sandboxes_of(agents), key=lambda found: found[0].name):
        try:
            await check_sandbox(sandbox, agent)
            yield Finding("sandbox", "ok", what_runs(agent))
        except HelixError as error:
            yield _failure("sandbox", error)
    for coder in sorted(coding_agents(agents), key=lambda agent: agent.name):
        async for finding in _program(coder):
            yield finding


async def _program(agent: "CodingAgent") -> AsyncIterator[Finding]:
    from helix_workers.sandboxes import check_program, what_runs

    if agent.sandbox is None:
        problem = f"{what_runs(agent)} has none, and can do all that the worker's user can."
        yield Finding("sandbox", "warning", problem)
    try:
        yield Finding("program", "ok", f"{await check_program(agent)}, for agent {agent.name!r}")
    except HelixError as error:
        yield _failure("program", error)
    try:
        agent._upstream()
    except HelixError as error:
        yield _failure("provider", error, f"agent {agent.name!r}: ")


async def _buckets_in_use(store: SessionStore, settings: Settings) -> AsyncIterator[Finding]:
    transactor = store.transactor
    for url in await used_buckets(transactor.backend):
        if url != (settings.blobs or "").removesuffix("/"):
            advice = f"Sessions that have any there need HELIX_BLOBS={url}."
            yield Finding("buckets", "warning", f"this store has put blobs in {url}. {advice}")
        if await due_cleanups(transactor.backend, url, transactor.clock() - OVERDUE):
            advice = "Run a worker that has this bucket, with keys that may delete."
            yield Finding("buckets", "warning", f"unused blobs are left in {url}. {advice}")


async def _stuck_deletes(store: SessionStore, app: str, kind: EngineKind) -> Finding | None:
    overdue = store.transactor.clock() - OVERDUE
    async for cleanup in list_cleanups(store.transactor.backend, workflows_of(app)):
        if cleanup.problem or (cleanup.deleted_at and cleanup.deleted_at < overdue):
            why = cleanup.problem or "Run a worker of this release, which deletes them."
            problem = f"deleted sessions' are left in {kind.title}."
            return Finding("histories", "warning", f"{problem} {why}")
    return None


def _migrations(health: HealthReport) -> Finding:
    found, known = health.found, health.known
    try:
        refuse_newer("The store", found, known)
    except HelixError as error:
        return _failure("migrations", error)
    advice = "Run `helix migrate`, or let the next process that opens the store do it."
    if found < known:
        return Finding("migrations", "warning", f"format {found} of {known}. {advice}")
    if health.lacks_additions:
        return Finding("migrations", "warning", f"this release has tables to add. {advice}")
    return Finding("migrations", "ok", f"format {found}")


def _format_held_back(outdated: list[Version]) -> Finding:
    names = ", ".join(version.name for version in outdated)
    problem = f"sessions keep their old format for versions of an older release: {names}."
    advice = "Roll out a new version and retire those, once you won't go back to that release."
    return Finding("format", "warning", f"{problem} {advice}")


async def _workers(store: SessionStore, app: str) -> Finding:
    deployment = await store.deployments.load(app)
    live = []
    for version in deployment.versions:
        queues = {route.task_queue for route in version.routes.values()}
        if any([await store.leases.is_served(queue) for queue in queues]):
            live.append(version)
    current = deployment.find(deployment.current)
    if current and current.named and current not in live:
        problem = f"none for {current.name}, the current version of app {app}."
        advice = f"Start one with `helix worker APP --version {current.name}`."
        return Finding("workers", "warning", f"{problem} {advice}")
    if not live:
        return Finding("workers", "warning", f"none for app {app}. Start `helix worker APP`.")
    return Finding("workers", "ok", f"live for app {app}: {', '.join(v.name for v in live)}")


def _failure(check: str, error: HelixError, where: str = "") -> Finding:
    return Finding(check, "failed", f"{where}{error.message} ({error.code})")
