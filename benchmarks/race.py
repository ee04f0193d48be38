"""Runs each workload on every contender, taking turns."""

import asyncio
import math
from dataclasses import dataclass
from statistics import median

from benchmarks.contenders.workload import Work
from benchmarks.field import TurnFailedError, field, rounds
from benchmarks.rig import progress

SETTLING = 0.05
"""Seconds between two laps, in which the servers finish what the last one left them."""


@dataclass(frozen=True)
class Workload:
    work: Work
    laps: int
    seconds: float = math.inf
    """There are fewer laps if those of all contenders together would take longer than this."""
    at_once: int = 1

    @property
    def steps(self):
        """A turn without a call counts as one."""
        return max(self.work.steps, 1) * self.at_once


WORKLOADS = {
    "turn": Workload(Work(0), laps=63, seconds=25),
    "w20": Workload(Work(20, 1000), laps=27, seconds=65),
    "crowd": Workload(Work(5, 1000), laps=5, seconds=150, at_once=50),
    "w200": Workload(Work(200, 2000), laps=3, seconds=150),
}


async def measure(rig, names, workloads=WORKLOADS, save=lambda figures: None):
    """For each workload and contender, the milliseconds a step, or else the `failure`.

    `save` is given the figures so far, after each turn.
    """
    figures = {}
    async with field(rig, names) as contenders:
        for title, workload in workloads.items():
            results = figures[title] = {}
            async for name, result in _results(rig, contenders, workload):
                results[name] = result
                save(figures)
                said = result.get("failure") or f"{result['ms']:.1f} ms, lap {result['laps']}"
                progress(f"{title}, {name}: {said}")
    return figures


async def _results(rig, contenders, workload):
    """After each lap of each contender, its name and what its laps so far come to."""
    laps, histories, failed = {name: [] for name in contenders}, {}, set()
    for order in rounds(contenders, workload.laps, workload.seconds):
        for name in order:
            if name in failed:
                continue
            try:
                lap = await contenders[name].run(workload.work, workload.at_once)
            except TurnFailedError as error:
                failed.add(name)
                yield name, {"failure": str(error)}
                continue
            laps[name].append(lap)
            await asyncio.sleep(SETTLING)
            if name not in histories:
                histories[name] = await history_of(rig, lap.ids[0])
            yield name, _sum_up(workload, laps[name]) | histories[name]


def _sum_up(workload, laps):
    times = [1000 * lap.seconds / workload.steps for lap in laps]
    cpu = {
        name: 1000 * sum(lap.cpu[name] for lap in laps) / len(laps) / workload.steps
        for name in laps[0].cpu
    }
    return {
        "ms": median(times),
        "range": [min(times), max(times)],
        "laps": len(laps),
        "cpu_ms": cpu,
    }


async def history_of(rig, id):
    """The size of what Temporal keeps of a turn, over all of its executions."""
    query = f"WorkflowId = '{id}' OR WorkflowId STARTS_WITH 'agent__contender__{id}'"
    executions = [
        await rig.client.get_workflow_handle(listed.id, run_id=listed.run_id).describe()
        async for listed in rig.client.list_workflows(query)
    ]
    return {
        "history_bytes": sum(each.raw_info.history_size_bytes for each in executions),
        "history_events": sum(each.history_length for each in executions),
    }
