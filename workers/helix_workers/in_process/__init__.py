"""The engine that runs workflows as asyncio tasks, with no server."""
