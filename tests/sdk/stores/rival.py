"""A process that opens a store once its input ends, as a release with some more scripts."""

import asyncio
import sys

from helix_temporal.stores import SessionStore, backend_for, migrations


async def main(url, name, *added):
    shipped = migrations.scripts
    migrations.scripts = lambda dialect: [*shipped(dialect), *added]
    backend = backend_for(url)
    print("ready", flush=True)
    sys.stdin.read()
    async with SessionStore(backend) as store:
        await store.create_session(name, "agent")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
