"""Records the fixtures of today's stored format: `python -m tests.formats.record`."""

import asyncio
import gzip
import json
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from helix_temporal.core.session.records import FORMAT
from helix_temporal.stores.connection import open_store
from helix_workers.testing import Clock, in_process
from tests.formats import dumps, sessions
from tests.support.services import LoopThread, fresh_prefix, fresh_schema, server
from tests.support.waiting import Gate

SETS = Path(__file__).parent / "sets"


async def record(url, folder):
    gate, clock = Gate(), Clock()
    async with in_process([sessions.agent(gate)], store=url, clock=clock) as helix:
        await sessions.arrange(helix, gate, clock)
    async with open_store({"store": url}) as store:
        fixture = {"dump": await dumps.dump(url), "views": await sessions.views(store)}
    data = gzip.compress(json.dumps(fixture).encode(), mtime=0)
    (folder / f"{dumps.kind_of(url)}.json.gz").write_bytes(data)


def main():
    folder = SETS / str(FORMAT)
    folder.mkdir(parents=True)  # A set is never recorded again: it stands for users' stores.
    with ExitStack() as stack:
        data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loop = stack.enter_context(closing(LoopThread()))
        postgres, redis = (
            stack.enter_context(server(s, data_dir, loop)) for s in ("postgres", "redis")
        )
        for url in (
            f"sqlite:///{data_dir / 'store.db'}",
            stack.enter_context(fresh_schema(postgres, loop)),
            stack.enter_context(fresh_prefix(redis)),
        ):
            asyncio.run(record(url, folder))


if __name__ == "__main__":
    main()
