"""The work that one worker does and that two do, when it is the model's time that bounds them.

A worker is held to `SLOTS` activities at once, so that it spends its time waiting and two of them
don't compete for one machine's cores.
"""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack

from benchmarks.rig import progress, running
from benchmarks.roster import PLACEMENTS
from helix_temporal import connect

SLOTS = 5
MODEL_SECONDS = 3
TURNS = 30
"""They start together, and each has two requests to the model with a call between them."""


async def measure(rig, turns=TURNS, slots=SLOTS, model_seconds=MODEL_SECONDS):
    """For each placement, what the turns take with one worker, and then with two."""
    store, results = await rig.database(), {name: [] for name in PLACEMENTS}
    env = {
        "HELIX_TEMPORAL": rig.temporal,
        "HELIX_STORE": store,
        "MODEL_SECONDS": str(model_seconds),
    }
    command = "helix_workers.cli", "worker", "benchmarks/scaling_app.py", f"--concurrency={slots}"
    async with connect(temporal=rig.temporal, store=store) as helix, AsyncExitStack() as workers:
        for count in 1, 2:
            await workers.enter_async_context(running(*command, env=env))
            await _batch(helix, PLACEMENTS[0], count * slots)  # To warm up.
            for name, batches in results.items():
                batches.append(await _batch(helix, name, turns))
                progress(f"{name}, workers: {count}, {batches[-1]['seconds']:.1f} s")
    return {"turns": turns, "slots": slots, "model_seconds": model_seconds, "batches": results}


async def _batch(helix, agent, turns):
    async def answering_process():
        result = await (await helix.execute(agent, "Go.")).result()
        assert result.status == "completed", result
        return result.output

    began = time.perf_counter()
    answers = Counter(await asyncio.gather(*(answering_process() for _ in range(turns))))
    return {"seconds": time.perf_counter() - began, "answers_by_worker": sorted(answers.values())}
