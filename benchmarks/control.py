"""How soon a stop closes the provider's connection, and what a rewind costs at two lengths."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from helix_temporal import Agent, Message, connect
from helix_workers import local
from tests.support.waiting import first_event
from tests.support.wire import CHAT, Hold, Reply, Wire

REPEATS = 30


async def stop_times(wire, helix, other):
    times = []
    for _ in range(REPEATS):
        wire.script(Reply("So far ", hold := Hold()))
        run = await helix.execute("a", "go")
        await first_event(run, "text_delta")
        closing = asyncio.create_task(asyncio.to_thread(closed_at, hold))
        began = time.perf_counter()
        await other.session(run.session_id).interrupt()
        times.append(await closing - began)
    return times


def closed_at(hold):
    hold.is_closed.wait()
    return time.perf_counter()


async def rewind_times(helix):
    times, targets = {100: [], 10_000: []}, {}
    for length in times:
        lines = [(Message.assistant if n % 2 else Message.user)(f"line {n}") for n in range(length)]
        await helix.store.create_session(f"s{length}", "a", messages=lines[: length // 2])
        targets[length] = (await helix.session(f"s{length}").checkpoints())[-1].id
        await helix.store.append_messages(f"s{length}", lines[length // 2 :])
    for _ in range(REPEATS):
        for length, taken in times.items():
            began = time.perf_counter()
            targets[length] = await helix.session(f"s{length}").rewind(targets[length])
            taken.append(time.perf_counter() - began)
    return times


async def main():
    with Wire() as wire, tempfile.TemporaryDirectory() as folder:
        os.environ.update(wire.env)
        for store in ("sqlite", "postgres", "redis"):
            options = {"store": store, "data_dir": Path(folder)}
            async with (
                local([Agent("a", model=CHAT)], **options) as helix,
                connect(**options) as other,
            ):
                stops, rewinds = await stop_times(wire, helix, other), await rewind_times(helix)
            figures = [
                statistics.median(stops),
                max(stops),
                *map(statistics.median, rewinds.values()),
            ]
            print(store, *(f"{seconds * 1000:.1f}" for seconds in figures), sep=" | ")


if __name__ == "__main__":
    asyncio.run(main())
