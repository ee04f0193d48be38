"""What the tests of MCP servers start from."""

import pytest

from helix_temporal import Agent
from helix_temporal.mcp import MCPServer
from helix_temporal.testing import ScriptedModel

both_protocols = pytest.mark.parametrize("sessions", [False, True], ids=["2026", "2025"])


def agent(url, *steps, **options):
    server = MCPServer.http("shop", url, **options)
    return Agent("a", model=ScriptedModel(*steps, "done"), tools=[server])


async def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b
