"""A turn loop of your own, which audits each plan before it runs and paces the steps.

Run it with `python examples/own_loop.py`. Its model is scripted, so it needs no key.
"""

import asyncio
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from temporalio import activity, workflow

from helix_temporal import Agent, RunStatus, plan_step_processing, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers import local
from helix_workflows import Steps, run_turn


class Receipt(BaseModel):
    total: int


@tool
def record_credits(amount: int) -> str:
    """Add credits to the account."""
    return f"recorded {amount}"


@activity.defn
async def audit(line: str) -> None:
    print(line)


@workflow.defn
class AuditedTurn:
    @workflow.run
    async def run(self, turn: Any) -> Any:
        return await run_turn(turn, self.loop)

    async def loop(self, steps: Steps) -> RunStatus:
        while True:
            step = await steps.run_llm_step()
            plan = plan_step_processing(step)
            line = f"about to run {[pending.name for pending in plan.pending_tool_calls]}"
            if plan.finish:
                line += f", and finish with {plan.finish.output}"
            await workflow.execute_activity(
                audit, line, start_to_close_timeout=timedelta(seconds=10)
            )

            status = plan.status_update or await steps.run_calls(plan)
            if status != "running":
                return status
            await workflow.sleep(0.1)
            steps.continue_as_new_if_long()


billing = Agent(
    "billing",
    model=ScriptedModel(
        call("record_credits", amount=2),
        [call("record_credits", amount=3), call("__finish__", total=5)],
    ),
    tools=[record_credits],
    output=Receipt,
    workflow="AuditedTurn",
)


async def main() -> None:
    async with local([billing], workflows=[AuditedTurn], activities=[audit]) as helix:
        result = await (await helix.execute(billing, "Credit me 2, then 3")).result()
        print(result.status, result.output.total)


if __name__ == "__main__":
    asyncio.run(main())
