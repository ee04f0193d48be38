"""MCP servers as sources of tools. Only a worker that connects to one loads the MCP SDK."""

from helix_temporal.mcp.options import ServerOptions
from helix_temporal.mcp.server import MCPServer

__all__ = ["MCPServer", "ServerOptions"]
