"""An agent as one step of a business workflow: assess an insurance claim, then pay it.

Run it with `python examples/claims.py`. Its model is scripted, so it needs no key.
"""

import asyncio
from datetime import timedelta
from uuid import uuid4

from pydantic import BaseModel
from temporalio import activity, workflow

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers import Worker
from helix_workflows import run_agent


class Assessment(BaseModel):
    covered: bool
    amount: int


@tool
def read_policy(holder: str) -> str:
    """What a policy covers."""
    return f"{holder} is covered for water damage up to 500."


assessor = Agent(
    "assessor",
    model=ScriptedModel(
        call("read_policy", holder="Ada"), call("__finish__", covered=True, amount=500)
    ),
    tools=[read_policy],
    output=Assessment,
)


@activity.defn
async def pay(amount: int) -> str:
    return f"paid {amount}"


@workflow.defn
class Claim:
    @workflow.run
    async def run(self, claim: str) -> str:
        outcome = await run_agent("assessor", claim, output=Assessment)
        if outcome.status != "completed" or not outcome.output.covered:
            return "referred to a person"
        return await workflow.execute_activity(
            pay, outcome.output.amount, start_to_close_timeout=timedelta(seconds=10)
        )


async def main() -> None:
    async with Worker([assessor], workflows=[Claim], activities=[pay]) as worker:
        claim = "Ada's ceiling leaked, and the repair cost 800."
        print(
            await worker.temporal.execute_workflow(
                Claim.run, claim, id=f"claim-{uuid4()}", task_queue=worker.task_queue
            )
        )


if __name__ == "__main__":
    asyncio.run(main())
