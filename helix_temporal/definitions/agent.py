"""The `Agent` class: a model, its instructions, its tools and the type of its state."""

import inspect
import traceback
import typing
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from inspect import iscoroutinefunction
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias

from pydantic import BaseModel
from typing_extensions import TypeForm, TypeVar

from helix_temporal.core.deployment import SeedOptions
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.planner import COMPANION, FINISH, HANDOFF, SUBAGENT
from helix_temporal.core.session.head import Placement
from helix_temporal.core.session.records import PRIORITIES
from helix_temporal.core.session.usage_limits import Limits
from helix_temporal.definitions.caller import CallerSchema
from helix_temporal.definitions.checks import arity_problem, model_problem
from helix_temporal.definitions.child_tools import AgentDescriptions, child_tools
from helix_temporal.definitions.compaction import Compaction
from helix_temporal.definitions.hooks import Hooks
from helix_temporal.definitions.memory import Memory
from helix_temporal.definitions.native_tools import is_native, native_tools_in
from helix_temporal.definitions.output import OutputSchema
from helix_temporal.definitions.rate_limit import RateLimit
from helix_temporal.definitions.setup import Prepare
from helix_temporal.definitions.shells import is_sandboxed, setup_shell
from helix_temporal.definitions.skills import Folders, Skills
from helix_temporal.definitions.state import StateSchema, Upgrade
from helix_temporal.definitions.stop_when import Step
from helix_temporal.definitions.tool_source import ToolSource
from helix_temporal.definitions.tools import Tool
from helix_temporal.definitions.toolsets import SOURCE, is_from_pydantic_ai
from helix_temporal.definitions.workspace import Workspace
from helix_temporal.models import ModelChoice, ToolSchema

if TYPE_CHECKING:
    from pydantic_ai import AbstractToolset, Tool as PydanticAITool
    from pydantic_ai.native_tools import AbstractNativeTool

    from helix_temporal.definitions.toolsets.definition import Toolsets

    FromPydanticAI: TypeAlias = AbstractNativeTool | AbstractToolset[Any] | PydanticAITool[Any]

OutputT = TypeVar("OutputT", default=Any)

RESERVED = (FINISH, SUBAGENT, COMPANION)

_NOT_CALLERS = (__file__, typing.__file__)
"""`Agent[Output](...)` is called through `typing`."""


@dataclass(eq=False)
class Agent(Generic[OutputT]):
    """An agent's definition. Workers serve it, and clients start it by object or by name."""

    _runs_a_program: ClassVar[bool] = False
    """It is a `CodingAgent`. Asking this imports none of that package."""

    name: str
    _: KW_ONLY
    model: ModelChoice
    """A Pydantic AI model string such as `anthropic:claude-sonnet-4-6`, or a model object."""
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    """Pydantic AI's model settings, such as `temperature` and `max_tokens`."""
    fallbacks: Sequence[ModelChoice] = ()
    """The models to ask, in order, when `model` fails."""
    prompt_cache: bool = False
    """Mark each request for the provider's prompt cache."""
    instructions: str | Callable[[Any], str | Awaitable[str]] = ""
    """Sent with every request. A function gets the session's state."""
    tools: Sequence["Callable[..., Any] | ToolSource | FromPydanticAI"] = ()
    skills: Folders = ()
    """A folder of skills in the `SKILL.md` format, or a list of folders. They are read at once."""
    memory: Memory | None = None
    """Adds tools to remember, search and forget, across the sessions of one owner."""
    deps: Any = field(default=None, repr=False)
    """What tools get as `ctx.deps`, or a function that each worker calls once to make it."""
    state: type[BaseModel] | None = None
    """The type of the state that each session keeps for its tools."""
    caller: type[BaseModel] | None = None
    """The type of who is asking, which each turn is given and tools get as `ctx.caller`."""
    prepare: Prepare | None = None
    """Called before each step. The `Setup` that it returns changes that step's model or tools."""
    upgrade_state: Upgrade | None = None
    """Converts older stored state to fit `state`. It is called on up-to-date data too."""
    output: TypeForm[OutputT] | None = None
    """The type that a turn ends with, which the model gives by calling `__finish__`.

    With `str` in a union, a reply in prose ends the turn too.
    """
    max_steps: int = 50
    """How many times the model may reply in one turn."""
    stop_when: Callable[[Step], bool] | None = None
    """Called after each step. If it returns true, the turn ends."""
    workspace: bool | Workspace = False
    """Each session has files, which tools find in the folder `ctx.workspace`.

    With `True` every file is stored. A `Workspace(...)` is for a code repository.
    """
    subagents: Sequence["Agent | str"] = ()
    """Agents that it can hand a task to. A name stands for one that the worker serves."""
    companions: Sequence["Agent | str"] = ()
    """Agents that it can start under a name, and keep across turns."""
    handoffs: Sequence["Agent | str"] = ()
    """Agents that it can hand the session to. They go on in its place, in later turns too."""
    hooks: Hooks | Sequence[Hooks] = ()
    """Functions to call around its runs, model requests and tool calls."""
    limits: Limits | None = None
    """Usage limits, which count its children's usage too."""
    rate_limit: RateLimit | None = None
    """How many model requests it may make, at once or in a minute, across all workers."""
    priority: int | None = None
    """Whose runs go first when work queues: 1 before 5. By default its parent's, or else 3."""
    context: Compaction | None = None
    """How to summarise a long history. Without it, the model gets all of it or the run fails."""
    description: str = ""
    """What a parent's model is told about it."""
    workflow: str | None = None
    """The name of your own workflow, to run in place of the turn loop."""
    local: bool = False
    """Run every step as a local activity, for the lowest latency."""
    origin: str = field(default_factory=lambda: Path(_calling_file()).name, repr=False)
    """The name of the file that defines it."""
    _file: str = field(default_factory=lambda: _calling_file(), repr=False)
    """That file's path, from which a worker finds the application's modules."""
    toolbox: dict[str, Tool[..., Any]] = field(init=False, repr=False)
    sources: dict[str, ToolSource] = field(init=False, repr=False)
    toolsets: "Toolsets | None" = field(init=False, repr=False, default=None)
    skillset: Skills | None = field(init=False, repr=False, default=None)
    state_schema: StateSchema | None = field(init=False, repr=False)
    caller_schema: CallerSchema | None = field(init=False, repr=False)
    output_schema: OutputSchema | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        InputLimits().check_id("An agent's name", self.name)
        if problem := self._problem() or self._problem_with_code():
            raise InvalidInputError(f"Agent {self.name!r} {problem}.")
        self.state_schema = (
            StateSchema(self.name, self.state, self.upgrade_state) if self.state else None
        )
        self.caller_schema = CallerSchema(self.name, self.caller) if self.caller else None
        is_typed = self.output not in (None, str)
        self.output_schema = OutputSchema(self.name, self.output) if is_typed else None
        self.toolbox, self.sources = {}, {}
        self._source_of: dict[str, str] = {}
        self._withheld: set[str] = set()
        self.native_tools = native_tools_in(self.name, self.tools)
        ported: list[object] = []
        for each in self.tools:
            if is_native(each):
                continue
            if is_from_pydantic_ai(each):
                ported.append(each)
            elif not isinstance(each, ToolSource):
                self._add(each if isinstance(each, Tool) else Tool(each))
            elif self.sources.setdefault(each.name, each) is not each:
                raise InvalidInputError(f"Agent {self.name!r} has two sources named {each.name!r}.")
        if self.skills not in (None, (), []):
            self.skillset = Skills(self.skills)
            self._add(self.skillset.tool)
        for tool in self.memory.tools if self.memory else ():
            self._add(tool)
        if ported:
            self._add_toolsets(ported)
        # Refuses names that no tool can have.
        child_tools(_described(self.subagents), (), _described(self.handoffs))

    @property
    def child_tools(self) -> dict[str, Tool[..., Any]]:
        """The tools for its sub-agents, companions and handoffs."""
        tools = child_tools(*map(_described, (self.subagents, self.companions, self.handoffs)))
        return {name: tool for name, tool in tools.items() if name not in self._withheld}

    @property
    def all_hooks(self) -> Sequence[Hooks]:
        """Its hooks, in the order in which they are called."""
        return (self.hooks,) if isinstance(self.hooks, Hooks) else self.hooks

    @property
    def tool_schemas(self) -> list[ToolSchema]:
        """The schemas of all the tools that the model may call."""
        schemas = [tool.schema for tool in (*self.toolbox.values(), *self.child_tools.values())]
        return [*schemas, self.output_schema.tool] if self.output_schema else schemas

    def with_tools(self, listed: Mapping[str, Sequence[Tool[..., Any]]]) -> "Agent[OutputT]":
        """A copy of the agent for one step, with the tools that each of its sources has listed."""
        agent = copy(self)
        agent.toolbox, agent._source_of = dict(self.toolbox), dict(self._source_of)
        for source, tools in listed.items():
            for tool in tools:
                agent._add(tool)
                agent._source_of[tool.name] = source
        return agent

    def _with_only(self, names: Collection[str]) -> "Agent[OutputT]":
        """A copy of the agent for one step, with only these of its functions and child tools."""
        agent = copy(self)
        agent.toolbox = {name: tool for name, tool in self.toolbox.items() if name in names}
        agent._withheld = self._withheld | self.child_tools.keys() - set(names)
        return agent

    @property
    def _sets_up_unconfined(self) -> bool:
        """Whether its workspace has a set-up command that runs in no sandbox."""
        has_setup = isinstance(self.workspace, Workspace) and self.workspace.setup
        return bool(has_setup) and not is_sandboxed(setup_shell(self.tools))

    @property
    def _seed_options(self) -> SeedOptions | None:
        """What a client needs of a `Workspace(...)` to seed it."""
        files = self.workspace
        if isinstance(files, Workspace):
            return SeedOptions(scratch=tuple(files.scratch), git=files.git)
        return None

    def placement(self, tool: Tool[..., Any]) -> Placement:
        """Where and how this agent runs `tool`."""
        takes_state = self.state is not None and tool.signature.wants_state
        takes_files = bool(self.workspace) and tool.signature.context is not None
        return Placement(
            local=bool(tool.local or self.local) and not tool.task_queue,
            task_queue=tool.task_queue,
            serial=takes_state or takes_files or tool._is_serial,
            idempotent=tool.idempotent,
            durable=tool.durable or None,
            source=self._source_of.get(tool.name),
        )

    def _problem(self) -> str | None:
        if not self.model:
            return "needs a model, such as 'anthropic:claude-sonnet-4-6'"
        if not isinstance(self.model_settings, Mapping):
            return "needs its model_settings in a dict"
        if not isinstance(self.fallbacks, list | tuple):
            return "needs its fallbacks in a list"
        if not isinstance(self.instructions, str) and not callable(self.instructions):
            kind = type(self.instructions).__name__
            return f"needs instructions as a string or a function, not a {kind}"
        if not isinstance(self.tools, list | tuple):
            return "needs its tools in a list"
        if self.state is not None and not _is_model(self.state):
            return f"needs a pydantic model class as its state, not {self.state!r}"
        if self.caller is not None and not _is_model(self.caller):
            return f"needs a pydantic model class as its caller, not {self.caller!r}"
        if not isinstance(self.max_steps, int) or self.max_steps < 1:
            return f"needs max_steps from 1 up, not {self.max_steps!r}"
        if self.stop_when and (not callable(self.stop_when) or iscoroutinefunction(self.stop_when)):
            return "needs a plain function as stop_when"
        if not isinstance(self.workspace, bool | Workspace):
            return (
                "needs true or false as workspace, or a Workspace(...). Pass a folder to "
                "execute(workspace=)"
            )
        has_setup = isinstance(self.workspace, Workspace) and self.workspace.setup
        if has_setup and not (self._runs_a_program or setup_shell(self.tools)):
            return "needs shell() among its tools, to run its workspace's setup command"
        for agents in (self.subagents, self.companions, self.handoffs):
            if not isinstance(agents, list | tuple) or not all(
                isinstance(a, Agent | str) for a in agents
            ):
                return "needs its subagents, companions and handoffs as lists of agents or names"
        if self.name in map(name_of, self.handoffs):
            return "can't hand off to itself"
        hooks = self.all_hooks
        if not isinstance(hooks, list | tuple) or not all(isinstance(h, Hooks) for h in hooks):
            return "needs a Hooks(...), or a list of them, as its hooks"
        if not isinstance(self.limits, Limits | None):
            return f"needs a Limits(...) as its limits, not {self.limits!r}"
        if not isinstance(self.rate_limit, RateLimit | None):
            return f"needs a RateLimit(...) as its rate_limit, not {self.rate_limit!r}"
        if self.priority not in (None, *PRIORITIES) or isinstance(self.priority, bool | float):
            return f"needs a priority from 1, which goes first, to 5, not {self.priority!r}"
        if not isinstance(self.context, Compaction | None):
            return f"needs a Compaction(...) as its context, not {self.context!r}"
        if not isinstance(self.memory, Memory | None):
            return f"needs a Memory(...) as its memory, not {self.memory!r}"
        if not isinstance(self.workflow, str | None):
            return f"needs its workflow's name, not {self.workflow!r}"
        return None

    def _problem_with_code(self) -> str | None:
        # A chain of fallbacks has a name of its own, so its members need none.
        for model in (self.model, *self.fallbacks):
            if problem := model_problem(model, needs_name=not self.fallbacks):
                return f"has a model that {problem}"
        if self.prepare is not None and not callable(self.prepare):
            return f"needs a function as prepare, not a {type(self.prepare).__name__}"
        functions = {"instructions": "state", "stop_when": "step", "upgrade_state": "data"}
        for option, argument in (functions | {"prepare": "ctx"}).items():
            function = getattr(self, option)
            if callable(function) and (problem := arity_problem(function, argument)):
                return f"has a function as {option} that {problem}"
        return None

    def _add_toolsets(self, given: Sequence[object]) -> None:
        from helix_temporal.definitions.toolsets.definition import Toolsets

        self.toolsets = Toolsets(self.name, given, self.model)
        self.with_tools({SOURCE: self.toolsets.placeholders()})  # Refuses names that clash.
        if self.deps is None:
            self.toolsets.check_without_deps()

    def _add(self, tool: Tool[..., Any]) -> None:
        if tool.name in self.toolbox:
            advice = "Rename one, or give an MCP server a prefix=."
            raise InvalidInputError(
                f"Agent {self.name!r} has two tools named {tool.name!r}. {advice}"
            )
        is_handoff = any(tool.name == f"{HANDOFF}{name_of(agent)}" for agent in self.handoffs)
        if tool.name.startswith(RESERVED) or is_handoff:
            raise InvalidInputError(f"The tool name {tool.name!r} is reserved. Pass name=.")
        if is_sandboxed(tool) and self._sets_up_unconfined:
            raise InvalidInputError(
                f"Tool {tool.name!r} has a sandbox, but the workspace's setup command would run "
                f"outside it. Give a sandbox to the shell in the tools of agent {self.name!r}."
            )
        wanted = tool.signature.state
        if _is_model(wanted) and not (self.state and issubclass(self.state, wanted)):
            raise InvalidInputError(
                f"Tool {tool.name!r} takes the state {wanted.__name__}, which agent "
                f"{self.name!r} doesn't have. Pass state={wanted.__name__}."
            )
        if self.deps is None and tool.signature.deps not in (Any, None, NoneType):
            raise InvalidInputError(
                f"Tool {tool.name!r} takes dependencies, and agent {self.name!r} has none. "
                "Pass deps=."
            )
        self.toolbox[tool.name] = tool


def name_of(agent: Agent | str) -> str:
    """The name of an agent that is given as an object or as a name."""
    return agent.name if isinstance(agent, Agent) else agent


def _described(agents: Sequence[Agent | str]) -> AgentDescriptions:
    return tuple((name_of(a), a.description if isinstance(a, Agent) else "") for a in agents)


def _calling_file() -> str:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((f for f in files if f not in _NOT_CALLERS and not f.startswith("<")), "")


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)
