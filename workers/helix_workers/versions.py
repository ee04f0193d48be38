"""Names the version that a worker serves, and the routes to it."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from uuid import uuid4

from helix_activities import WorkerContext
from helix_temporal import Agent
from helix_temporal.core import ids
from helix_temporal.core.activity_payloads import PROTOCOL
from helix_temporal.core.deployment import AgentManifest, Manifest, Version
from helix_temporal.core.ids import short_hash
from helix_temporal.core.serialization import to_json
from helix_temporal.core.session.records import Route
from helix_temporal.definitions.agent import name_of

PRIVATE = "@local"

BACKSTOP = 90.0
"""The engine's own heartbeat timeout. Leases find a dead worker, and heartbeats are billed."""


def manifest_of(agents: Iterable[Agent]) -> Manifest:
    """The agents' definitions and their tools' source files, each part under its own hash."""
    agents = sorted(agents, key=lambda agent: agent.name)
    parts: dict[str, object] = {"Helix's protocol": PROTOCOL}
    for agent in agents:
        parts |= {f"{part} of agent {agent.name}": value for part, value in _parts(agent).items()}
    files = {_source_file(tool.function) for agent in agents for tool in agent.toolbox.values()}
    sources = defaultdict(list)
    for file in map(Path, filter(None, files)):
        sources[f"the source file {file.name}"].append(_read(file))
    parts |= {name: sorted(texts) for name, texts in sorted(sources.items())}
    return Manifest(
        fingerprints={part: short_hash(to_json(value)) for part, value in parts.items()},
        agents={
            agent.name: AgentManifest(
                tools=tuple(agent.toolbox),
                state_schema=agent.state_schema.json_schema if agent.state_schema else None,
            )
            for agent in agents
        },
    )


def code_version(agents: Iterable[Agent]) -> str:
    """A hash of the agents' code."""
    return short_hash(to_json(manifest_of(agents).fingerprints), 12)


def private_queue(app: str) -> str:
    """A task queue for one process alone."""
    return f"{ids.task_queue(app, uuid4().hex[:12])}{PRIVATE}"


def describe_version(context: WorkerContext, name: str, task_queue: str, *, named: bool) -> Version:
    """The entry for the app's deploy record."""
    routes = {
        agent.name: Route(
            version=name,
            task_queue=task_queue,
            origin=agent.origin,
            workflow=agent.workflow,
            local=agent.local,
            heartbeat_timeout=max(BACKSTOP, context.timing.heartbeat_timeout),
            queue_timeout=context.timing.queue_timeout,
            hooks=tuple(sorted({name for hooks in agent.all_hooks for name in hooks.names})),
        )
        for agent in context.agents.values()
    }
    children = {
        name_of(child)
        for agent in context.agents.values()
        for child in (*agent.subagents, *agent.companions)
        if name_of(child) != agent.name
    }
    return Version(
        name=name,
        named=named,
        private=task_queue.endswith(PRIVATE),
        children=tuple(sorted(children)),
        routes=routes,
    )


def _parts(agent: Agent) -> dict[str, object]:
    model = agent.model
    return {
        "the model": model
        if isinstance(model, str)
        else getattr(model, "model_id", type(model).__name__),
        "the text of the instructions": isinstance(agent.instructions, str) and agent.instructions,
        "the list of tool sources": list(agent.sources),
        "the list of hooks": [hooks.names for hooks in agent.all_hooks],
        "a limit": agent.limits and asdict(agent.limits),
        "the compaction": agent.context and agent.context.max_tokens,
        "the output": agent.output_schema and agent.output_schema.json_schema,
        # Not its schema, whose defaults may differ from one process to the next.
        "the state": sorted(agent.state.model_fields) if agent.state else None,
        "the list of children": [asdict(tool.schema) for tool in agent.child_tools.values()],
        "an option": [agent.workflow, agent.max_steps, agent.local, agent.workspace],
        **{
            f"tool {tool.name}": [
                asdict(tool.schema),
                agent.placement(tool).model_dump(),
                *(tool.seconds, tool.client, tool.finish, bool(tool.approval)),
            ]
            for tool in agent.toolbox.values()
        },
    }


def _source_file(function: object) -> str | None:
    module = inspect.getmodule(getattr(function, "func", function))
    return getattr(module, "__file__", None)


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("utf-8-sig", "replace")
    return ""
