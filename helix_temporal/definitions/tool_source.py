"""Tools that are found at run time, such as those of an MCP server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from helix_temporal.definitions.tools import Tool


class Connection(Protocol):
    """One worker's way to a source. Many runs use it at once."""

    async def tools(self) -> Sequence[Tool[..., Any]]:
        """What a model step offers. A `HelixError` fails the run, before any token is spent."""

    def tool(self, name: str) -> Tool[..., Any]:
        """The tool for a call that a step has admitted, whatever the source lists by now."""


class ToolSource(ABC):
    """Goes in an agent's `tools`. It is asked for its tools once for each model request."""

    name: str
    """Unique among an agent's sources, and the same on every worker."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """Entered when a worker starts, and left when it stops."""
