"""Names the version that a worker serves, and the routes to it."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from helix_activities import Host
from helix_temporal import Agent
from helix_temporal.core import ids
from helix_temporal.core.data import to_json
from helix_temporal.core.deployment import Version
from helix_temporal.core.ids import short_hash
from helix_temporal.core.payloads import PROTOCOL
from helix_temporal.core.records import Route

PRIVATE = "@local"


def code_version(agents: Iterable[Agent]) -> str:
    """A hash of the agents' definitions, and of the source files of their tools."""
    agents = sorted(agents, key=lambda agent: agent.name)
    files = {_source_file(tool.function) for agent in agents for tool in agent.toolbox.values()}
    sources = sorted(short_hash(_read(file)) for file in files if file)
    return short_hash(to_json([PROTOCOL, [_definition(agent) for agent in agents], sources]), 12)


def private_queue(app: str) -> str:
    """A task queue for one process alone."""
    return f"{ids.task_queue(app, uuid4().hex[:12])}{PRIVATE}"


def describe_version(host: Host, name: str, task_queue: str, *, named: bool) -> Version:
    """The entry for the app's deploy record."""
    routes = {
        agent.name: Route(
            version=name,
            task_queue=task_queue,
            origin=agent.origin,
            workflow=agent.workflow,
            local=agent.local,
            heartbeat_timeout=host.timing.heartbeat_timeout,
            queue_timeout=host.timing.queue_timeout,
        )
        for agent in host.agents.values()
    }
    return Version(name=name, named=named, private=task_queue.endswith(PRIVATE), routes=routes)


def _definition(agent: Agent) -> object:
    model = agent.model
    return [
        agent.name,
        model if isinstance(model, str) else getattr(model, "model_id", type(model).__name__),
        agent.instructions,
        agent.output_schema and agent.output_schema.json_schema,
        [asdict(tool.schema) for tool in agent.child_tools.values()],
        agent.workflow,
        agent.max_steps,
        agent.local,
        agent.workspace,
        sorted(agent.state.model_fields) if agent.state else None,
        [
            [
                asdict(tool.schema),
                agent.placement(tool).model_dump(),
                tool.seconds,
                tool.client,
                tool.finish,
                bool(tool.approval),
            ]
            for tool in agent.toolbox.values()
        ],
    ]


def _source_file(function: object) -> str | None:
    module = inspect.getmodule(getattr(function, "func", function))
    return getattr(module, "__file__", None)


def _read(file: str) -> str:
    with suppress(OSError):
        return Path(file).read_text("utf-8", "replace")
    return ""
