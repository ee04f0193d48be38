"""What a tool is told about the call that it is running."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from helix_temporal.core.errors import InvalidInputError

StateT = TypeVar("StateT", default=Any)
DepsT = TypeVar("DepsT", default=Any)


class Sent:
    """What `emit` returns, so that plain and async tools can both call it their own way."""

    def __await__(self) -> Generator[None]:
        yield from ()


@dataclass
class ToolContext(Generic[StateT, DepsT]):
    """Annotate a tool's parameter with it. `ToolContext[None]` leaves the state out.

    Calls that take the state or have a workspace run one after another. Changes to either are
    committed with the result, and dropped if the call fails.
    """

    session_id: str
    call_id: str
    idempotency_key: str
    """The same on each attempt at this call, and on no other call. Pass it to what you call."""
    state: StateT
    on_emit: Callable[[str, Any], None] = field(default=lambda name, data: None, repr=False)
    folder: Path | None = None
    """What `workspace` gives."""
    deps: DepsT = field(default=cast(Any, None), repr=False)
    """The agent's `deps`, as this worker has them."""

    @property
    def workspace(self) -> Path:
        """The folder with the session's files. It is this call's alone, so don't keep its path."""
        if self.folder is None:
            raise InvalidInputError("This call has no workspace. Pass workspace=True to its Agent.")
        return self.folder

    def emit(self, name: str, data: Any = None) -> Sent:
        """Add a `custom` event to the session's stream, ahead of this call's `tool_end`."""
        self.on_emit(name, data)
        return Sent()
