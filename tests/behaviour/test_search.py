"""Finding sessions by what was said in them and by their tags, through whole turns."""

import pytest

from helix_temporal import Agent, ErrorCode, HelixError
from helix_temporal.core.errors import ProviderError
from helix_temporal.stores import Query
from helix_temporal.stores.search import indexer
from helix_temporal.stores.search_index import Match
from helix_temporal.testing import ScriptedModel
from tests.support.howtos import run_howto
from tests.support.looking import turn
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate, eventually


def waiter(request):
    order = request.messages[-1].text
    if order == "anchovies":
        raise ProviderError("No.", ErrorCode.PROVIDER_BAD_REQUEST)
    return {"With pineapple": "One pizza.", "With olives": "One salad."}.get(order, "Hello.")


async def found(helix, search="", **filters):
    return [session.id for session in await helix.sessions(search=search, **filters)]


@pytest.mark.durable
async def test_what_was_said_is_found_as_soon_as_the_turn_ends_and_until_it_is_edited_away(serve):
    helix = await serve(Agent("a", model=ScriptedModel(waiter)))
    await turn(helix, "a", "Good evening", tags={"table": "4"})
    await turn(helix, "a", "With pineapple", tags={"paid": "no"})

    assert await found(helix, "PIZZA pineapple evening") == ["s"]

    await (await helix.session("s").edit(2, "With olives")).result()

    assert await found(helix, "pineapple") == await found(helix, "pizza") == []
    assert await found(helix, "salad olives", tags={"table": "4", "paid": "no"}) == ["s"]


async def test_a_retry_with_another_message_replaces_its_words_and_keeps_the_tags(serve):
    helix = await serve(Agent("a", model=ScriptedModel(waiter)))
    await turn(helix, "a", "Good evening")
    await turn(helix, "a", "anchovies", tags={"table": "4"})
    assert await found(helix, "anchovies") == ["s"]

    await (await helix.session("s").retry("With olives")).result()

    assert await found(helix, "anchovies") == []
    assert await found(helix, "olives salad", tags={"table": "4"}) == ["s"]


async def test_a_running_session_takes_tags_and_a_repeat_or_a_refusal_sets_none(serve):
    gate = Gate()

    async def slowly(request):
        await gate.pass_through()
        return "Done."

    helix = await serve(Agent("a", model=ScriptedModel(slowly)))
    session, once = helix.session("s"), {"session_id": "s", "idempotency_key": "k"}
    run = await helix.execute("a", "go", **once, tags={"step": "1", "old": "yes"})
    await eventually(lambda: gate.arrivals)

    assert await session.tag({"old": None}, step="2") == {"step": "2"}
    await helix.execute("a", "go", **once, tags={"step": "1", "old": "yes"})
    with pytest.raises(HelixError, match="already running"):
        await helix.execute("a", "again", session_id="s", tags={"step": "3"})
    with pytest.raises(HelixError, match="takes a string"):
        await helix.execute("a", "go", session_id="new", tags={"step": 3})
    gate.open()

    assert (await run.result()).output == "Done."
    assert [(each.id, each.tags) for each in await helix.sessions()] == [("s", {"step": "2"})]


@pytest.mark.durable
async def test_a_worker_indexes_without_being_searched(serve, monkeypatch):
    monkeypatch.setattr(indexer, "DELAY", 0.02)
    helix = await serve(Agent("a", model=ScriptedModel("A pineapple.")))
    index = helix.store.transactor.backend.search_index

    await turn(helix, "a")

    pineapple = Match(frozenset(), frozenset(["pineapple"]), "pineapple")
    await eventually(lambda: index.find(Query(limit=1), pineapple))


@on("sqlite")
@needs_temporal
async def test_the_howto_runs(tmp_path, temporal_address, store_url):
    env = {"HELIX_TEMPORAL": temporal_address, "HELIX_STORE": store_url}

    assert await run_howto("how-to/search.md", tmp_path, env) == "s1 {'table': '4', 'paid': 'no'}\n"
