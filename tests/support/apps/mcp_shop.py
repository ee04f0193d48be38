"""An MCP server to run as a process: over stdio, or over HTTP on the port that it is given."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server import MCPServer

shop = MCPServer("shop", log_level="CRITICAL")
effects = Path(os.environ["TEST_EFFECTS"])


async def hang_the_first_time(name):
    is_first = not effects.exists() or name not in effects.read_text()
    with effects.open("a") as file:
        file.write(f"{name} {os.getpid()}\n")
    if is_first:
        await asyncio.Event().wait()
    return "done"


@shop.tool()
async def charge() -> str:
    return await hang_the_first_time("charge")


@shop.tool()
async def look_up() -> str:
    return await hang_the_first_time("look_up")


@shop.tool()
def whoami() -> dict[str, object]:
    return {"pid": os.getpid(), "cwd": str(Path.cwd()), "env": dict(os.environ)}


if sys.argv[1:]:
    shop.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    shop.run()
