"""What a step takes from the things that more workers would have to share."""

import asyncio

from benchmarks.contenders.workload import Work
from benchmarks.field import contender
from benchmarks.race import history_of
from benchmarks.roster import PLACEMENTS

WORK = Work(20, 1000)
COUNTERS = {
    "wal_bytes": "SELECT (pg_current_wal_lsn() - '0/0')::float",
    "stored_bytes": "SELECT pg_database_size(current_database())::float",
    "writes": "SELECT txid_current()::float",
}


async def measure(rig, at_once=50):
    """For each placement, the cost of one step. The `bystander` is a worker with nothing to do."""
    return {name: await _measure(rig, name, at_once) for name in PLACEMENTS}


async def _measure(rig, name, at_once):
    database, steps = await rig.database(), WORK.steps * at_once

    async def counters():
        return {what: await rig.ask_postgres(sql, database) for what, sql in COUNTERS.items()}

    async with contender(rig, name, database) as busy, contender(rig, name, database) as bystander:
        await busy.warm_up()
        await bystander.warm_up()
        before, idle = await counters(), bystander.cpu()["worker"]
        lap = await busy.run(WORK, at_once)
        after, heard = await counters(), bystander.cpu()["worker"]
        await asyncio.sleep(lap.seconds)  # For what the bystander uses anyway.
        cpu = lap.cpu | {"bystander": heard - idle - (bystander.cpu()["worker"] - heard)}
    history = await history_of(rig, lap.ids[0])
    return {
        "steps_a_second": steps / lap.seconds,
        "cpu_ms": {who: 1000 * seconds / steps for who, seconds in cpu.items()},
        **{what: (after[what] - before[what]) / steps for what in COUNTERS},
        **{what: amount / WORK.steps for what, amount in history.items()},
    }
