"""Runs each workload on every contender, taking turns."""

import asyncio
import sys
from dataclasses import dataclass
from statistics import median

from benchmarks.contenders.workload import Work
from benchmarks.field import TurnFailedError, field, rotated

SETTLING = 0.05
"""Seconds between two laps, in which the servers finish what the last one left them."""


@dataclass(frozen=True)
class Event:
    work: Work
    laps: int
    at_once: int = 1

    @property
    def steps(self):
        """A turn without a call counts as one."""
        return max(self.work.steps, 1) * self.at_once


EVENTS = {
    "turn": Event(Work(0), laps=63),
    "w20": Event(Work(20, 1000), laps=27),
    "crowd": Event(Work(5, 1000), laps=5, at_once=50),
    "w200": Event(Work(200, 2000), laps=3),
}


async def measure(rig, names, events=EVENTS):
    """For each event and contender, the milliseconds a step, or else the `failure`."""
    async with field(rig, names) as contenders:
        return {title: await _hold(rig, contenders, event) for title, event in events.items()}


async def _hold(rig, contenders, event):
    laps, failures = {name: [] for name in contenders}, {}
    for number in range(event.laps):
        for name in rotated(contenders, number):
            if name not in failures:
                await asyncio.sleep(SETTLING)
                try:
                    laps[name].append(await contenders[name].run(event.work, event.at_once))
                except TurnFailedError as error:
                    failures[name] = {"failure": str(error)}
    print(f"{event} is done.", file=sys.stderr)
    return {name: failures.get(name) or await _sum_up(rig, event, laps[name]) for name in laps}


async def _sum_up(rig, event, laps):
    times = [1000 * lap.seconds / event.steps for lap in laps]
    cpu = {
        name: 1000 * sum(lap.cpu[name] for lap in laps) / len(laps) / event.steps
        for name in laps[0].cpu
    }
    history = await history_of(rig, laps[0].ids[0])
    return {"ms": median(times), "range": [min(times), max(times)], "cpu_ms": cpu, **history}


async def history_of(rig, id):
    """The size of what Temporal keeps of a turn, over all of its executions."""
    query = f"WorkflowId = '{id}' OR WorkflowId STARTS_WITH 'agent__contender__{id}'"
    sizes = [
        event.ByteSize()
        async for execution in rig.client.list_workflows(query)
        async for event in rig.client.get_workflow_handle(
            execution.id, run_id=execution.run_id
        ).fetch_history_events()
    ]
    return {"history_bytes": sum(sizes), "history_events": len(sizes)}
