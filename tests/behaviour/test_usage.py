"""What a session has used, as the SDK and the HTTP API report it."""

import httpx2
import pytest

from helix_temporal import HelixError, Usage
from helix_workers.server import create_app
from tests.support.apps.priced import root
from tests.support.howtos import run_howto
from tests.support.stores import on
from tests.support.wire import Call, Reply


@pytest.fixture
async def helix(serve):
    """Session `s` has had two turns. In the first, its child asked a grandchild."""
    helix = await serve(root)
    for message in ("first", "second"):
        await (await helix.execute(root, message, session_id="s")).result()
    return helix


async def test_usage_is_broken_down_by_run_step_and_child_and_outlasts_a_rewind(helix):
    session = helix.session("s")
    await session.rewind((await session.checkpoints())[0].id)

    report = await session.usage()

    first, second = report.runs
    [middle] = report.children
    [leaf] = middle.children
    assert report.total == (await session.info()).usage == first.total + second.total
    assert [(r.total.cost, r.own.cost) for r in (report, middle)] == [(0.77, 0.75), (0.02, 0.02)]
    assert [r.own.unpriced_requests for r in (report, middle, leaf)] == [0, 0, 1]
    assert [(step.number, step.usage.cost) for step in first.steps] == [(1, 0.25), (2, 0.25)]
    assert (first.other, second.other) == (middle.total, Usage())
    assert {first.status, second.status} == {"rolled_back"}


@on("sqlite")
async def test_only_the_latest_are_itemised_and_the_totals_stay_whole(helix):
    session = helix.session("s")

    whole, latest, bare = [await session.usage(last=last) for last in (None, 1, 0)]

    assert (latest.runs, latest.run_count) == (whole.runs[1:], 2)
    assert bare == whole.model_copy(update={"runs": [], "children": []})
    assert (await (await session.branch()).usage()).total == Usage()
    with pytest.raises(HelixError, match="last= takes a count"):
        await session.usage(last=-1)


@on("sqlite")
async def test_the_http_api_gives_the_same_report(helix):
    transport = httpx2.ASGITransport(create_app(helix))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        served = await http.get("/api/sessions/s/usage", params={"last": 1})

    report = await helix.session("s").usage(last=1)
    assert report.model_validate(served.json()) == report


async def test_the_howto_runs(wire, tmp_path, temporal_address):
    wire.script(Reply(Call("subagent__searcher", {"message": "tides"})), "The moon.", "Written.")

    printed = await run_howto("how-to/usage.md", tmp_path, {"HELIX_TEMPORAL": temporal_address})

    *tokens, cost = printed.splitlines()
    assert tokens == ["45 tokens, 30 without children", "step 1: 15", "step 2: 15", "searcher: 15"]
    assert cost.startswith("$")
