"""How soon a token reaches an SSE client, and what many streams at once cost a worker."""

import asyncio
import json
import time
from statistics import median, quantiles

import httpx2
import psutil

from benchmarks.deployment import Deployment
from benchmarks.provider import TOKENS
from benchmarks.rig import cpu_seconds, megabytes


async def measure(rig, replies=8, streams=500):
    async with Deployment.on(rig) as deployment:
        await deployment.turn("talker")
        return {
            "token": await _token_latency(deployment, replies),
            "streams": await _many_streams(deployment, streams),
        }


async def _token_latency(deployment, replies):
    delays = []
    async with deployment.served() as url, httpx2.AsyncClient(base_url=url, timeout=60) as http:
        for _ in range(replies):
            run = await deployment.helix.execute("talker", "Go.")
            async with http.stream("GET", f"/api/sessions/{run.session_id}/events") as response:
                async for line in response.raise_for_status().aiter_lines():
                    event = json.loads(line[5:]) if line.startswith("data:") else {}
                    if event.get("type") == "text_delta":
                        now = time.monotonic()
                        delays += [1000 * (now - float(sent)) for sent in event["text"].split()]
    assert len(delays) == replies * TOKENS
    return {"median_ms": median(delays), "p99_ms": quantiles(delays, n=100)[-1]}


async def _many_streams(deployment, count):
    async def read_one():
        run = await deployment.helix.execute("talker", "Go.")
        text = [event.text async for event in run.events() if event.type == "text_delta"]
        result = await run.result()
        sent = [float(token) for token in (result.output or "").split()]
        return sent if len(sent) == TOKENS and "".join(text).endswith(result.output) else None

    worker, peak = psutil.Process(deployment.worker.pid), 0
    began, cpu = time.perf_counter(), cpu_seconds(worker)
    reading = asyncio.gather(*(read_one() for _ in range(count)))
    while not reading.done():
        await asyncio.wait([reading], timeout=0.1)
        peak = max(peak, megabytes(worker))
    whole = list(filter(None, reading.result()))
    return {
        "runs": count,
        "completed": len(whole),
        "seconds": time.perf_counter() - began,
        "peak_mb": peak,
        "cpu_ms_a_run": 1000 * (cpu_seconds(worker) - cpu) / count,
        "most_at_once": max(sum(s[0] <= sent[0] <= s[-1] for s in whole) for sent in whole),
    }
