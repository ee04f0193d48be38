"""What changing one file in a workspace of 5,000 costs, in time and in storage, on each store."""

import asyncio
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from helix_temporal import Agent
from helix_temporal.core.session.records import RecordKind
from helix_temporal.stores import keys
from helix_temporal.testing import ScriptedModel, call
from helix_temporal.workspaces import write_file
from helix_workers import local

FILES = 5000
FILE_BYTES = 2000
CALLS = 21
LAYOUTS = {"flat": lambda n: f"{n}.txt", "nested": lambda n: f"{n % 10}/{n % 250}/{n}.txt"}


def text():
    return os.urandom(FILE_BYTES // 2).hex()


def agent_for(layout):
    edits = [call("write_file", path=LAYOUTS[layout](n), content=text()) for n in range(CALLS)]
    return Agent(layout, model=ScriptedModel(*edits, "done"), tools=[write_file], workspace=True)


async def stored_bytes(helix, session_id):
    blobs = await helix.store.transactor.backend.list_records(
        keys.session_key(session_id), RecordKind.BLOB
    )
    return sum(map(len, blobs.values()))


async def measure(helix, layout, seed):
    started = time.perf_counter()
    await helix.store.create_session(layout, layout, workspace=seed)
    seeding = time.perf_counter() - started
    before = await stored_bytes(helix, layout)
    run = await helix.execute(layout, "go", session_id=layout)
    await run.result()
    # Both events carry the time of their commit, and all the work on files is between them.
    times = [event.at async for event in run.events() if event.type in ("tool_start", "tool_end")]
    spans = zip(times[::2], times[1::2], strict=True)
    cold, *warm = [(end - start).total_seconds() * 1000 for start, end in spans]
    stored = (await stored_bytes(helix, layout) - before) / CALLS
    return (
        f"seeding {seeding * 1000:.0f} ms, first call {cold:.0f} ms, later calls "
        f"{median(warm):.0f} ms (slowest {max(warm):.0f}), {stored:,.0f} bytes a call"
    )


async def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for layout, path_of in LAYOUTS.items():
            for n in range(FILES):
                file = folder / layout / path_of(n)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text())
        for store in "sqlite", "postgres", "redis":
            with tempfile.TemporaryDirectory() as data:
                agents = [agent_for(layout) for layout in LAYOUTS]
                async with local(agents, store=store, data_dir=data) as helix:
                    for layout in LAYOUTS:
                        figures = await measure(helix, layout, folder / layout)
                        print(f"{store:9}{layout:7}{figures}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
