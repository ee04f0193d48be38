"""The floor: no agent, no sandbox, and one or two activities a step that each insert one row."""

import asyncio
from uuid import uuid4

import asyncpg
from temporalio import activity, workflow
from temporalio.worker import Worker

from benchmarks.contenders.on_temporal import IS_LOCAL, TIMEOUT, connect, turns_on
from benchmarks.contenders.workload import filler, note_progress, setting, take_orders

ACTIVITIES_A_STEP = int(setting("VARIANT").split()[0])


@workflow.defn(name="turn", sandboxed=False)
class Turn:
    @workflow.run
    async def run(self, steps: int, size: int) -> str:
        execute = workflow.execute_local_activity if IS_LOCAL else workflow.execute_activity
        for _ in range(
            ACTIVITIES_A_STEP * steps + 1
        ):  # The last one stands for the model's answer.
            await execute("insert", size, start_to_close_timeout=TIMEOUT)
        return str(steps)


async def main():
    async with asyncpg.create_pool(setting("POSTGRES"), reset=lambda _: asyncio.sleep(0)) as pool:
        await pool.execute("CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, body text)")

        @activity.defn
        async def insert(size: int) -> None:
            note_progress()
            await pool.execute("INSERT INTO notes (body) VALUES ($1)", filler(size))

        async with Worker(
            await connect(), task_queue=uuid4().hex, workflows=[Turn], activities=[insert]
        ) as worker:
            await take_orders(turns_on(worker, lambda work: [work.steps, work.size]))


if __name__ == "__main__":
    asyncio.run(main())
