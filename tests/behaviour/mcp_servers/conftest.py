import pytest
from mcp.server import MCPServer as SDKServer

from helix_temporal.mcp import MCPServer
from tests.support.mcp_hosts import Host


@pytest.fixture
def host(stack):
    """Serve an SDK server, or some functions as one."""

    async def host(*tools, sessions=False, port=0):
        server = tools[0]
        if callable(server):
            server = SDKServer("test", log_level=None)
            for tool in tools:
                server.add_tool(tool)
        return await stack.enter_async_context(Host(server, sessions).running(port))

    return host


@pytest.fixture
def connect_to(stack):
    """Connect as a worker does, for what needs no session."""

    async def connect_to(url, **options):
        return await stack.enter_async_context(MCPServer.http("shop", url, **options).connect())

    return connect_to
