"""Workflows that DBOS recorded on either side of a patch come to the same end on today's code."""

import asyncio
import json
from uuid import uuid4

import pytest

from helix_temporal import Agent
from helix_temporal.core.activity_payloads import TURN_WORKFLOW, Activity, Patches, StepInput
from helix_temporal.engine.dbos.engine import APPLICATION_VERSION
from helix_temporal.testing import ScriptedModel
from helix_workers import Worker
from helix_workers.within_step import attempts
from helix_workflows import patches
from tests.histories.record_dbos import BEFORE_TRIAL, SETS, TRIALS
from tests.support.dbos_tables import DbosTables
from tests.support.engines import ended
from tests.support.stores import in_full

QUEUE = "replay"


def recordings(name, scenario="*"):
    files = sorted((SETS / name).glob(f"{scenario}.json"))
    return [each for file in files for each in json.loads(file.read_text())]


def add_trial_gate(monkeypatch):
    monkeypatch.setattr(patches, "BEFORE_DBOS", BEFORE_TRIAL)
    monkeypatch.setattr(patches, "SINCE_DBOS", TRIALS["trial-after-gate"])


async def diverging(url, recorded):
    """Have DBOS recover each workflow from its steps. Gives those that went another way.

    The store is empty, so a step that ran in place of its recording would end the workflow.
    """
    agent, tables = Agent("a", model=ScriptedModel()), DbosTables(url)
    worker = Worker([agent], task_queue=QUEUE, engine="dbos", dbos=url, store="memory")
    by_id = {uuid4().hex: each for each in recorded}
    async with worker:
        helix, found = worker.client(), []
        engine = helix._dispatcher.engine
        for workflow_id, each in by_id.items():
            # It is held back until its steps are in place.
            held = {"workflow_name": TURN_WORKFLOW, "queue_name": QUEUE, "delay_seconds": 3600}
            held |= {"workflow_id": workflow_id, "app_version": APPLICATION_VERSION}
            await asyncio.to_thread(engine.client.enqueue, held, QUEUE, each["args"][1])
            tables.insert(
                "operation_outputs", [{"workflow_uuid": workflow_id, **s} for s in each["steps"]]
            )
            await engine.requeue(workflow_id, QUEUE)
        for workflow_id, each in by_id.items():
            ending = await ended(helix, workflow_id)
            outcome = {"ended": ending, "output": (await engine.status(workflow_id)).output}
            if (outcome, len(tables.steps(workflow_id))) != (each["outcome"], len(each["steps"])):
                found.append(each)
    return found


@pytest.mark.parametrize("name", sorted(folder.name for folder in SETS.iterdir()))
async def test_a_recorded_workflow_replays(name, dbos_on_sqlite, monkeypatch):
    if name in TRIALS:
        add_trial_gate(monkeypatch)
    assert len(recorded := recordings(name)) > 5
    assert await diverging(dbos_on_sqlite, recorded) == []


@pytest.mark.parametrize(
    ("name", "has_patch"), [("trial-before-gate", False), in_full("trial-after-gate", True)]
)
async def test_a_recovered_workflow_goes_on_from_its_own_side_of_a_gate(
    name, has_patch, dbos_on_sqlite, monkeypatch
):
    add_trial_gate(monkeypatch)
    gates, run_activity = [], attempts.run_activity

    def noting_gates(worker, activity, wire, context):
        if activity is Activity.RUN_LLM_STEP:
            gates.append(StepInput.from_wire(wire).gates)
        return run_activity(worker, activity, wire, context)

    monkeypatch.setattr(attempts, "run_activity", noting_gates)
    whole, *_ = recordings(name, "finish")
    cut_short = whole | {"steps": whole["steps"][:-1]}

    assert await diverging(dbos_on_sqlite, [cut_short]) == [cut_short]
    assert gates == [Patches(late_answers=True, siblings_first=has_patch)]


def test_every_patch_has_its_place_in_the_order_and_the_newest_has_been_recorded():
    names = [value for name, value in vars(patches).items() if name.isupper()]
    in_order = patches.BEFORE_DBOS + patches.SINCE_DBOS
    assert {name for name in names if isinstance(name, str)} == set(in_order)
    assert len(patches.BEFORE_DBOS) == 4, "A new patch goes in SINCE_DBOS."
    first_steps = {each["steps"][0]["function_name"] for each in recordings("", "*/*")}
    assert {f"DBOS.patch-{newest}" for newest in patches.SINCE_DBOS[-1:]} <= first_steps
