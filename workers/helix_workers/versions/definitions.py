"""Describes an application as JSON that is the same in every process that runs the same code.

The description is made in two passes. The first lists the parts, and marks the values that need
care. The second finds the source files of the marked code, and turns everything into JSON.
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from helix_temporal import Agent, Tool
from helix_temporal.core.activity_payloads import PROTOCOL
from helix_temporal.core.serialization import to_json
from helix_temporal.definitions.agent import name_of
from helix_temporal.definitions.compaction import INSTRUCTIONS
from helix_temporal.definitions.native_tools import options_of
from helix_temporal.definitions.tool_source import ToolSource
from helix_temporal.definitions.workspace import Workspace
from helix_temporal.mcp import MCPServer
from helix_workers.versions.first_release import first_release_schema
from helix_workers.versions.sources import Sources, is_helix_file


@dataclass(frozen=True)
class _Code:
    """A function, a class, or an object that stands for its class."""

    value: object
    with_bound_values: bool = False
    """For a function that only decides. Others hold connections, secrets and changing state."""


@dataclass(frozen=True)
class _Private:
    """Data whose strings may be secrets, or one machine's. Only those in the source count."""

    value: object


def describe_app(agents: Sequence[Agent], workflows: Mapping[str, type]) -> dict[str, object]:
    """The agents' definitions and the application's source files, by a description of each."""
    parts: dict[str, object] = {"Helix's protocol": PROTOCOL}
    for agent in agents:
        of_agent = _parts(agent, workflows.get(agent.workflow) if agent.workflow else None)
        parts |= {f"{part} of agent {agent.name}": value for part, value in of_agent.items()}
    defining = (Path(agent._file) for agent in agents if agent._file)
    sources = Sources(defining, filter(None, map(_file_of, _code_in(parts))))
    texts = defaultdict(list)
    for file, text in sources.texts.items():
        texts[f"the source file {file.name}"].append(text)
    described = {part: _as_json(value, sources) for part, value in parts.items()}
    return described | {name: sorted(texts[name]) for name in sorted(texts)}


def _parts(agent: Agent, own_loop: type | None) -> dict[str, object]:
    instructions, context, files = agent.instructions, agent.context, agent.workspace
    skills = agent.skillset.by_name if agent.skillset else {}
    program = getattr(agent, "_program_options", None)
    return {
        **({"the program": _decider(program)} if program else {}),
        "the model": _model(agent.model),
        "the model_settings": _settings(agent.model_settings),
        "the list of fallbacks": [_model(model) for model in agent.fallbacks],
        "the text of the instructions": _decider(instructions),
        "the stop_when": _decider(agent.stop_when),
        # Only a function: an object may be one thing on a laptop and another in production.
        "the deps function": _Code(agent.deps) if callable(agent.deps) else None,
        "the list of tool sources": [_source(source) for source in agent.sources.values()],
        "the list of hooks": [
            [hooks.timeout, {name: _Code(getattr(hooks, name)) for name in hooks.names}]
            + ([_changed_fields(hooks.retry)] if hooks.retry else [])
            for hooks in agent.all_hooks
        ],
        "a limit": agent.limits and _changed_fields(agent.limits),
        "the compaction": context
        and [
            *(context.max_tokens, context.keep_tokens, context.model and _model(context.model)),
            context.instructions != INSTRUCTIONS and context.instructions,
        ],
        "the output": agent.output_schema
        and [agent.output_schema.json_schema, _Code(agent.output)],
        # Not its schema, whose defaults may differ from one process to the next.
        "the state": agent.state and [sorted(agent.state.model_fields), _Code(agent.state)],
        "the upgrade_state": _decider(agent.upgrade_state),
        "the list of children": [
            [[name_of(c), c.description if isinstance(c, Agent) else ""] for c in children]
            for children in (agent.subagents, agent.companions)
        ],
        **{
            f"the handoff to {name_of(to)}": to.description if isinstance(to, Agent) else ""
            for to in agent.handoffs
        },
        "the workflow": [agent.workflow, own_loop and _Code(own_loop)],
        "an option": [agent.max_steps, agent.local, bool(agent.workspace), agent.prompt_cache],
        "the caller": agent.caller and [sorted(agent.caller.model_fields), _Code(agent.caller)],
        **({"the rate_limit": _changed_fields(agent.rate_limit)} if agent.rate_limit else {}),
        **({"the priority": agent.priority} if agent.priority else {}),
        **({"the prepare function": _Code(agent.prepare)} if agent.prepare else {}),
        **{f"tool {tool.name}": _tool(tool) for tool in agent.toolbox.values()},
        **{f"skill {name}": skill.digests() for name, skill in skills.items()},
        **({"the memory": _changed_fields(agent.memory)} if agent.memory else {}),
        **({"the workspace": _options(files)} if isinstance(files, Workspace) else {}),
        **({"a toolset": _toolsets(agent.toolsets.described())} if agent.toolsets else {}),
        **{f"native tool {tool.unique_id}": _native_tool(tool) for tool in agent.native_tools},
    }


def _model(model: object) -> object:
    if isinstance(model, str):
        return model
    settings = getattr(model, "settings", None)
    return [
        getattr(model, "model_id", None) or getattr(model, "name", None),
        _Code(model),
        _settings(settings) if isinstance(settings, Mapping) else None,
    ]


def _settings(settings: Mapping[str, Any]) -> object:
    """The `extra_` settings go to the provider as they are, and may hold its credentials."""
    return {name: _Private(v) if name.startswith("extra_") else v for name, v in settings.items()}


def _tool(tool: Tool[..., Any]) -> object:
    is_ready_made = (file := _file_of(tool.function)) and is_helix_file(file)
    schema = first_release_schema(tool)  # How Helix words a tool today is not the app's code.
    return [
        None if is_ready_made else [schema.description, schema.parameters, tool.result_schema],
        *(_Code(tool.function), _decider(tool.approval), tool.seconds),
        *(tool.client, tool.finish, tool.idempotent, tool.local or False, tool.task_queue),
        *(["durable"] if tool.durable else []),
        *([_changed_fields(tool.retry)] if tool.retry else []),
        *_sandbox(tool),
    ]


def _sandbox(tool: Tool[..., Any]) -> list[object]:
    """Whether a shell is confined, and has the network. Its paths and sizes suit each machine."""
    sandbox = getattr(getattr(tool, "runner", None), "sandbox", None)
    return [] if sandbox is None else [[_Code(sandbox), getattr(sandbox, "network", None)]]


def _native_tool(tool: Any) -> object:
    return [options_of(tool), _Private(getattr(tool, "url", None))]


def _toolsets(described: Iterator[list[object]]) -> object:
    return [[_Code(code), *map(_decider, options)] for code, *options in described]


def _source(source: ToolSource) -> object:
    if not isinstance(source, MCPServer):
        return [source.name, _Code(source)]
    return [
        source.name,
        _Private([*vars(source.address).values()]),
        _changed_fields(source.options),
        *([_Code(source._headers_for)] if source._headers_for else []),
    ]


def _changed_fields(options: Any) -> dict[str, object]:
    """A dataclass's fields that aren't at their defaults, so that Helix can add one."""
    given = ((each.name, getattr(options, each.name), each.default) for each in fields(options))
    return {name: _decider(value) for name, value, default in given if value != default}


def _options(workspace: Workspace) -> dict[str, object]:
    """With `git` as text, since one commit would otherwise pass for the default, `True`."""
    return _changed_fields(workspace) | {"git": str(workspace.git)}


def _decider(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _decider(each) for name, each in value.items()}
    return _Code(value, with_bound_values=True) if callable(value) else value


def _code_in(value: object) -> Iterator[object]:
    if isinstance(value, _Code):
        yield value.value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _code_in(each)


def _as_json(value: object, sources: Sources, *, is_private: bool = False) -> object:
    convert = partial(_as_json, sources=sources, is_private=is_private)
    match value:
        case _Code():
            return _code_as_json(value, sources)
        case _Private():
            return convert(value.value, is_private=True)
        case str():
            return value if not is_private or sources.has_literal(value) else None
        case None | int() | float():
            return value
        case timedelta() | Decimal():
            return str(value)
        case Mapping():
            items = [[convert(str(key)), convert(each)] for key, each in value.items()]
            return sorted((i for i in items if not (is_private and None in i)), key=to_json)
        case Set():
            return sorted(map(convert, value), key=to_json)
        case list() | tuple():
            return [convert(each) for each in value]
    return None  # Its `repr` may have an address in it. The file that makes it is hashed.


def _code_as_json(code: _Code, sources: Sources) -> object:
    """Where the code is. Not its module's name, which depends on how the process was started."""
    target, file = _definition(code.value), _file_of(code.value)
    compiled = getattr(target, "__code__", None)
    if file and file in sources.texts:
        where = [file.name, compiled and compiled.co_firstlineno]
    elif file and is_helix_file(file):
        return None
    else:
        where = _constants(compiled) if compiled and not (file and file.is_file()) else []
    bound = _bound_values(code.value) if code.with_bound_values else ()
    literals = [v for v in bound if isinstance(v, str | int | float) and sources.has_literal(v)]
    return [target.__qualname__, where, literals]


def _constants(code: CodeType) -> list[Any]:
    """Stands in for the source of a function that has no file, such as one from a notebook."""
    nested = [_constants(each) for each in code.co_consts if isinstance(each, CodeType)]
    plain = [each for each in code.co_consts if isinstance(each, str | int | float)]
    return [code.co_code.hex(), code.co_names, plain, nested]


def _bound_values(function: object) -> Iterator[object]:
    """A partial's arguments, and what a closure has captured."""
    while isinstance(function, partial):
        yield from (*function.args, *function.keywords.values())
        function = function.func
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _definition(value: Any) -> Any:
    """The function or class behind partials, decorators, bound methods and instances."""
    while isinstance(value, partial):
        value = value.func
    with suppress(ValueError):  # A proxy that has every attribute wraps itself without end.
        value = inspect.unwrap(value)
    if inspect.ismethod(value):
        value = value.__func__
    return value if inspect.isroutine(value) or inspect.isclass(value) else type(value)


def _file_of(value: object) -> Path | None:
    target = _definition(value)
    if inspect.isfunction(target):
        file = target.__code__.co_filename
    else:
        file = getattr(sys.modules.get(getattr(target, "__module__", "")), "__file__", None) or ""
    return Path(file).resolve() if file and not file.startswith("<") else None
