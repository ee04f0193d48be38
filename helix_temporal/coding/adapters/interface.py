"""What the runtime asks of a coding agent's program, and what it gives the program's adapter."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

from helix_temporal.coding.adapters.events import Answer, ProgramEvent
from helix_temporal.workspaces.sandbox.protocol import SandboxProcess

Api: TypeAlias = Literal["anthropic", "openai"]
"""Anthropic's Messages API, or OpenAI's Responses API."""

StartProcess: TypeAlias = Callable[
    [Sequence[str], Mapping[str, str]], AbstractAsyncContextManager[SandboxProcess]
]
"""Runs the program in the workspace during a block, with these arguments and added variables.

The arguments leave out the program's own path. `HOME` and `PATH` are set already.
"""


@dataclass(frozen=True)
class TurnSetup:
    """Where a turn runs, and with what."""

    start: StartProcess
    home: Path
    """The program's home folder on the worker, with the session's files in it."""
    home_inside: str
    """The same folder as the program sees it."""
    workspace: str
    """The working folder as the program sees it."""
    model: str
    """The provider's own name for it, such as `gpt-5`."""
    api: Api
    base_url: str
    """The provider's origin as the program reaches it, with no `/v1`."""
    api_key: str = field(default="dummy", repr=False)
    instructions: str = ""
    """Added to the program's own."""
    session_id: str | None = None
    """The program's session to resume, from an earlier `Started`."""
    mcp_servers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """Servers for the program to start, by name: `command`, and optionally `args` and `env`."""


class Adapter(ABC):
    """Drives one program through one turn."""

    title: ClassVar[str]
    """The program's name in messages."""
    tested_versions: ClassVar[tuple[str, ...]]
    """The last is the one to install."""
    session_patterns: ClassVar[tuple[str, ...]]
    """Globs under the home for the session's memory. They never match credentials or caches."""
    can_defer: ClassVar[bool] = False
    can_edit_arguments: ClassVar[bool] = False

    def __init__(self, setup: TurnSetup) -> None:
        self.setup = setup

    @classmethod
    def session_files(cls, home: Path) -> list[Path]:
        """The files to store. Putting older ones into an empty home is a rollback."""
        found = {path for pattern in cls.session_patterns for path in home.glob(pattern)}
        # The program's commands can write to its home, and a link could lead to the worker's files.
        real = home.resolve()
        return sorted(p for p in found if p.is_file() and p.resolve() == real / p.relative_to(home))

    @abstractmethod
    def run(self, prompt: str | None) -> AsyncGenerator[ProgramEvent, None]:
        """Start the program and follow its turn. With no prompt, go on with a deferred one.

        The session's files may come from another home and workspace. A failure of the provider or
        the program is the event `Failed`. Closing the generator kills the process.
        """

    @abstractmethod
    def answer(self, call_id: str, answer: Answer) -> None:
        """Answer a `PermissionRequest`, from any task. Keep reading `run` for what follows."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ask the program to stop, at any moment, from any task. Keep reading `run` to its end."""
