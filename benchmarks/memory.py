"""A worker's memory over many turns, and then under many sessions that wait for a person."""

import asyncio

from benchmarks.deployment import Deployment
from benchmarks.rig import megabytes

AT_ONCE = 25
READINGS = 10
TURNS_A_SESSION = 4


async def measure(rig, count=10_000):
    async with Deployment.on(rig) as deployment:
        turns = await _batches(deployment, count, "fetcher", "completed", TURNS_A_SESSION)
        waiting = await _batches(deployment, count, "asker", "suspended_client_tool", 1)
        await asyncio.sleep(2)  # The last workflows close, and Temporal's listing catches up.
        query = "ExecutionStatus = 'Running' AND WorkflowId STARTS_WITH 'agent__asker__'"
        return {
            "count": count,
            "turns_mb": turns,
            "waiting_mb": waiting,
            "open_workflows": (await rig.client.count_workflows(query)).count,
        }


async def _batches(deployment, count, agent, status, turns_a_session):
    """The worker's megabytes before `count` turns, and after each tenth of them."""

    async def converse(sessions):
        for number in sessions:
            for _ in range(turns_a_session):
                result = await deployment.turn(agent, f"{agent}-{number}")
                assert result.status == status, result

    readings, size = [megabytes(deployment.worker)], count // READINGS // turns_a_session
    for batch in range(READINGS):
        sessions = iter(range(batch * size, (batch + 1) * size))
        await asyncio.gather(*(converse(sessions) for _ in range(AT_ONCE)))
        readings.append(megabytes(deployment.worker))
    return readings
