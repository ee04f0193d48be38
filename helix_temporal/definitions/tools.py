"""Tools: plain functions that a model may call."""

import inspect
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.definitions.docstrings import Docstring
from helix_temporal.definitions.durations import is_timeout, to_seconds
from helix_temporal.definitions.retry import Retry
from helix_temporal.definitions.signatures import (
    Signature,
    bind_predicate,
    read_docstring,
    read_signature,
    result_schema,
    signature_from_schema,
)
from helix_temporal.definitions.toolsets import is_from_pydantic_ai
from helix_temporal.models import ToolSchema

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(TypedDict, total=False):
    """The options of `@tool`, which are described on `Tool`."""

    name: str
    description: str
    timeout: float | timedelta | None
    approval: bool | Callable[..., bool]
    client: bool
    finish: bool
    idempotent: bool
    retry: Retry | None
    durable: bool
    local: bool | None
    task_queue: str | None
    parameters: dict[str, Any] | None


class ToolError(Exception):
    """Raise it in a tool to give the model this text as the call's error. Nothing is logged."""


class OutcomeUnknownError(ToolError):
    """Raise it in a tool that can't tell whether its side effect happened."""


class CallTimeoutError(OutcomeUnknownError):
    """Raised by a tool that keeps its own time, and has run out of it."""


@dataclass(eq=False)
class Tool(Generic[P, R]):
    """A function with its options. Calling it calls the function, as a unit test would."""

    function: Callable[P, R]
    _: KW_ONLY
    name: str = ""
    """By default the function's."""
    description: str = ""
    """By default the docstring."""
    timeout: float | timedelta | None = None
    """Seconds after which the call is answered `timeout`. If it waits, this limits the wait."""
    approval: bool | Callable[..., bool] = False
    """It runs only once approved. A predicate takes some of its parameters, or all as one dict."""
    client: bool = False
    """It is answered from outside, and its body never runs."""
    finish: bool = False
    """It runs after the step's other calls, and completes the run with its return value."""
    idempotent: bool = False
    """It is safe to run again after a crash. Any other tool never runs twice."""
    retry: Retry | None = None
    """A failure is tried again, before the model hears of it."""
    durable: bool = False
    """It can sleep, wait and resume. The body is entered many times, and remembers its steps."""
    local: bool | None = None
    """By default, a tool that has been quick runs in the model's activity. With `False` it never
    does, unless its agent is local. With `True` it runs as a local activity until then."""
    task_queue: str | None = None
    """It runs on the workers that serve this queue."""
    parameters: dict[str, Any] | None = None
    """A JSON schema in place of the signature. The function then takes `**arguments`."""
    signature: Signature = field(init=False, repr=False)
    result_schema: dict[str, Any] | None = field(init=False, repr=False)
    """For a client tool, the JSON schema that its result must fit."""
    _is_serial: bool = field(init=False, repr=False, default=False)
    """Its calls wait for each other, though it takes neither the state nor the workspace."""

    def __post_init__(self) -> None:
        if not callable(self.function) or inspect.isclass(self.function):
            raise InvalidInputError(f"A tool is a function, not {self.function!r}.")
        self.name = self.name or getattr(self.function, "__name__", "")
        if problem := self._problem():
            raise InvalidInputError(f"Tool {self.name!r} {problem}.")
        self.signature = (
            read_signature(self.function, self.name)
            if self.parameters is None
            else signature_from_schema(self.parameters, self.name)
        )
        if self.durable and not self.signature.context:
            raise InvalidInputError(f"Tool {self.name!r} is durable, so it needs a ToolContext.")
        self.description = self.description or Docstring(
            self.signature.description
            if self.parameters is None
            else read_docstring(self.function)[0]
        )
        self.result_schema = result_schema(self.signature, self.name) if self.client else None
        if callable(self.approval):
            self._predicate = bind_predicate(self.approval, self.signature, self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.client:
            raise InvalidInputError(
                f"Tool {self.name!r} is answered by the client, so only a model can call it. "
                "To ask from within a durable tool, use ctx.ask."
            )
        return self.function(*args, **kwargs)

    @property
    def schema(self) -> ToolSchema:
        """The tool as the model sees it."""
        return ToolSchema(self.name, str(self.description), self.signature.schema)

    @property
    def seconds(self) -> float | None:
        """The timeout in seconds."""
        return None if self.timeout is None else to_seconds(self.timeout)

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        """Whether a call with these keyword arguments waits to be approved."""
        return bool(self._predicate(arguments) if callable(self.approval) else self.approval)

    def _problem(self) -> str | None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            return "needs a name of 1 to 64 letters, digits, `_` and `-`. Pass name="
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            return "is a generator. Return its result, and report progress with ctx.emit"
        if is_from_pydantic_ai(self.function):
            return "takes a RunContext. Give its options to pydantic_ai.Tool, or take a ToolContext"
        if self.timeout is not None and not is_timeout(self.timeout):
            return f"needs a timeout above zero and under a century, not {self.timeout!r}"
        if self.task_queue is not None and not (
            isinstance(self.task_queue, str) and self.task_queue
        ):
            return f"needs a task queue's name, not {self.task_queue!r}"
        if not isinstance(self.approval, bool) and not callable(self.approval):
            return f"needs true, false or a predicate as its approval, not {self.approval!r}"
        if self.client and (self.approval or self.local or self.task_queue):
            return "is answered by the client, so it can't have approval, local or task_queue"
        if not isinstance(self.retry, Retry | None):
            return f"needs a Retry, such as Retry(3), as its retry, not {self.retry!r}"
        if self.client and (self.retry or self.durable):
            return "is answered by the client, so it can't have a retry or be durable"
        if self.durable and not inspect.iscoroutinefunction(self.function):
            return "is durable, so it must be an `async def`"
        if self.local and self.task_queue:
            return "can't be both local and on a task queue"
        return None


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its signature gives the schema. A plain one runs in a thread."""
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)
