"""Records a new set of histories from real runs: `python -m tests.histories.record NAME`.

After the name come the scenarios to record, if not all of them.
"""

import asyncio
import gzip
import re
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from temporalio.client import Client

from helix_workers import Timing, local
from helix_workers.embedded import embedded
from tests.histories.scenarios import SCENARIOS
from tests.support.looking import histories

SETS = Path(__file__).parent / "sets"


async def record(temporal, drive, folder):
    """Run one scenario, and write the history of each of its workflows."""
    clients = []
    async with AsyncExitStack() as stack:

        async def serve(*agents, **options):
            timing = Timing(queue_timeout=1)
            running = local(agents, temporal=temporal, store="memory", timing=timing, **options)
            clients.append(await stack.enter_async_context(running))
            return clients[-1]

        more = await drive(serve) or []
        [helix] = clients
        sessions = [helix.session(listed.id) for listed in await helix.sessions()][::-1]
        workflow_ids = [run.workflow_id for session in sessions for run in await session.runs()]
        found = [h for each in [*workflow_ids, *more] for h in await histories(helix, each)]
    for number, history in enumerate(found):
        # Stack traces play no part in a replay, and name the folders of whoever recorded it.
        text = re.sub(r'"stackTrace": ".*"', '"stackTrace": ""', history.to_json())
        data = gzip.compress(text.encode(), mtime=0)
        (folder / f"{drive.__name__}-{number}.json.gz").write_bytes(data)


async def main(name, *scenarios):
    folder = SETS / name
    folder.mkdir(parents=True)  # A set is never recorded again: it stands for code that is gone.
    with tempfile.TemporaryDirectory() as data_dir:
        async with embedded("temporal", Path(data_dir)) as address:
            temporal = await Client.connect(address, identity="recorder")
            for scenario in scenarios or SCENARIOS:
                await record(temporal, SCENARIOS[scenario], folder)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
