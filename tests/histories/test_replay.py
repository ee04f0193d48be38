"""Today's workflows replay the histories that earlier code recorded."""

import gzip

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory

from helix_workflows import patches
from tests.histories.record import SETS
from tests.histories.scenarios import IgnoresChildren
from tests.support.looking import replay

RECORDED = sorted(SETS.glob("*/*.json.gz"))


def load(path):
    return WorkflowHistory.from_json(path.name, gzip.decompress(path.read_bytes()).decode())


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_a_recorded_history_replays(path):
    assert (await replay(load(path), IgnoresChildren)).replay_failure is None


@pytest.mark.parametrize(
    ("patch", "history"),
    [
        (patches.LATE_ANSWERS, "2-late-answers/late_answer-1"),
        (patches.FINISH_SIBLINGS, "4-finish-siblings/finish-1"),
        (patches.AWAIT_CHILDREN, "8-await-children/unplanned_child-0"),
        (patches.QUEUE_WAIT, "10-queue-wait/busy_queue-0"),
    ],
)
async def test_taking_a_patch_out_fails_the_replay(monkeypatch, patch, history):
    patched = workflow.patched
    monkeypatch.setattr(workflow, "patched", lambda name: name == patch or patched(name))

    with pytest.raises(workflow.NondeterminismError, match=patch):
        await replay(load(SETS / f"{history}.json.gz"), IgnoresChildren)
