"""How soon a token reaches an SSE client, and what many streams at once cost a worker.

`python -m benchmarks.streaming` runs the second part alone, at any size and pace.
"""

import argparse
import asyncio
import json
import time
from statistics import median, quantiles

import httpx2
import psutil

from benchmarks.deployment import Deployment
from benchmarks.rig import Rig, cpu_seconds, megabytes

TOKENS = 40
RUNS = 1000
SECONDS = 20
RATE = 2
"""Tokens a second, in each of the many streams."""
UNDER_WAY = 30
"""Runs that are started and not yet at the provider. More only swamp the development server."""
POLL_INTERVAL = 0.05
PATIENCE = 900
FOLLOWED = 20
"""One run in this many has a reader while it streams."""


async def measure(rig, replies=8, streams=RUNS, seconds=SECONDS):
    return {
        "token": await _token_latency(rig, replies),
        "streams": await _many(rig, streams, seconds),
        "held": await _many(rig, streams, seconds, is_held=True),
    }


async def _token_latency(rig, replies):
    delays = []
    async with (
        Deployment.on(rig, pace=f"{TOKENS}-in-2") as deployment,
        deployment.served() as url,
        httpx2.AsyncClient(base_url=url, timeout=60) as http,
    ):
        await deployment.turn("talker")
        for _ in range(replies):
            run = await deployment.helix.execute("talker", "Go.")
            async with http.stream("GET", f"/api/sessions/{run.session_id}/events") as response:
                async for line in response.raise_for_status().aiter_lines():
                    event = json.loads(line[5:]) if line.startswith("data:") else {}
                    if event.get("type") == "text_delta":
                        delays += _delays(event["text"])
    assert len(delays) == replies * TOKENS
    return _spread(delays)


async def _many(rig, count, seconds=SECONDS, rate=RATE, is_held=False):
    """Start runs as fast as a worker with default settings gets them to the provider.

    Then no more can stream at once than start within the length of a reply. With `is_held`, the
    provider begins no reply until it has every request, which takes the rate of starts out of it.

    A socket's buffer can keep a stream open that nobody reads, so the tokens' delays count too. The
    client shares the worker's cores, so it follows only some runs, and reads the others afterwards.
    """
    tokens, delays = round(seconds * rate), []
    pace = f"{tokens}-in-{seconds}-with-{count if is_held else 1}"

    async def start(is_followed):
        run = await deployment.helix.execute("talker", "Go.")
        if is_followed:
            async for text in _texts(run):
                delays.extend(_delays(text))
        return run

    async def is_whole(run):
        text = "".join([text async for text in _texts(run)])
        return text == (await run.result()).output and len(text.split()) == tokens

    async def run_all():
        starts = []
        while (asked := (await deployment.provider_counts())["requests"]) < count:
            more = range(len(starts), min(asked + UNDER_WAY, count))
            starts += [asyncio.create_task(start(n % FOLLOWED == 0)) for n in more]
            await asyncio.sleep(POLL_INTERVAL)
        rate_of_starts = count / (time.perf_counter() - began)
        runs = await asyncio.gather(*starts)
        whole = sum([await is_whole(run) for run in runs])
        return {"starts_a_second": rate_of_starts, "completed": whole}

    async with Deployment.on(rig, pace=pace) as deployment:
        await deployment.turn("fetcher")
        worker, peak = psutil.Process(deployment.worker.pid), 0
        processes = {"worker": worker, "client": psutil.Process(), **rig.servers()}
        began, before = time.perf_counter(), _cpu(processes)
        running = asyncio.create_task(asyncio.wait_for(run_all(), seconds + PATIENCE))
        while not running.done():
            await asyncio.wait([running], timeout=0.1)
            peak = max(peak, megabytes(worker))
        return {
            "runs": count,
            "reply_seconds": seconds,
            "tokens_a_second": rate,
            **running.result(),
            **await deployment.provider_counts(),
            "seconds": time.perf_counter() - began,
            "peak_mb": peak,
            "token": _spread(delays),
            "cpu_ms_a_run": {
                name: 1000 * (used - before[name]) / count for name, used in _cpu(processes).items()
            },
        }


def _texts(run):
    return (event.text async for event in run.events() if event.type == "text_delta")


def _cpu(processes):
    """The client's children are the other processes, so they don't count as its own."""
    return {
        name: time.process_time() if name == "client" else cpu_seconds(process)
        for name, process in processes.items()
    }


def _delays(text):
    now = time.monotonic()
    return [1000 * (now - float(sent)) for sent in text.split()]


def _spread(delays):
    return {"median_ms": median(delays), "p99_ms": quantiles(delays, n=100)[-1]}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the length of a reply")
    parser.add_argument("--rate", type=float, default=RATE, help="tokens a second in each reply")
    parser.add_argument("--held", action="store_true", help="the replies begin together")
    options = parser.parse_args()
    async with Rig.started() as rig:
        figures = await _many(rig, options.runs, options.seconds, options.rate, options.held)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
