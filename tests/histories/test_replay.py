"""Today's workflows replay the histories that earlier code recorded."""

import gzip

import pytest
from temporalio.client import WorkflowHistory

from tests.histories.record import SETS
from tests.support.looking import replay

RECORDED = sorted(SETS.glob("*/*.json.gz"))


def load(path):
    return WorkflowHistory.from_json(path.name, gzip.decompress(path.read_bytes()).decode())


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_a_recorded_history_replays(path):
    assert (await replay(load(path))).replay_failure is None
