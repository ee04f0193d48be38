"""What an append and a count cost in a short and in a long session, on each store."""

import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from helix_temporal import Message
from helix_temporal.stores.connection import open_store

SIZES = (100, 100_000)
SAMPLES = 300
SHORT_SESSIONS = 30
"""They take turns, so that none grows far past its size."""


def lines(count):
    return [Message.user(f"{n:200d}.") for n in range(count)]


async def timed(call):
    started = time.perf_counter()
    await call
    return (time.perf_counter() - started) * 1000


async def measure(store):
    short, long = SIZES
    for n in range(SHORT_SESSIONS):
        await store.create_session(f"short-{n}", "agent", messages=lines(short))
    await store.create_session("long", "agent")
    for _ in range(long // 1000):
        await store.append_messages("long", lines(1000))
    times, message = defaultdict(list), lines(1)
    for n in range(SAMPLES):
        pair = [(short, f"short-{n % SHORT_SESSIONS}"), (long, "long")]
        for size, session in pair if n % 2 else reversed(pair):
            times["append", size].append(await timed(store.append_messages(session, message)))
            times["count", size].append(await timed(store.count_messages(session)))
    return {case: median(samples) for case, samples in sorted(times.items())}


async def main():
    for name in "memory", "sqlite", "postgres", "redis":
        with tempfile.TemporaryDirectory() as folder:
            async with open_store({"store": name, "data_dir": Path(folder)}) as store:
                medians = await measure(store)
        cases = (f"{what} at {size:,}: {ms:.2f} ms" for (what, size), ms in medians.items())
        print(f"{name:9}", ", ".join(cases), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
