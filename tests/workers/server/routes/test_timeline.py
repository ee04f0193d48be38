"""A session's turns, their diffs and their waterfalls."""

from datetime import datetime, timedelta

import pytest

from helix_temporal import Agent, Message
from helix_temporal.stores.timeline import waterfall
from helix_temporal.testing import ScriptedModel, call
from helix_workers.testing import in_process
from tests.support.apps.errands import refund, support, writer
from tests.support.waiting import Gate, eventually


@pytest.fixture
def app(stack, site, clock):
    async def app(agent):
        helix = await stack.enter_async_context(in_process([agent], clock=clock))
        http = await site(helix)

        async def get(path, session="s", **query):
            response = await http.get(f"/api/sessions/{session}/{path}", params=query)
            return response.raise_for_status().json()

        return helix, get

    return app


async def rest(run):
    await (await run).result()


def lasted(span):
    return datetime.fromisoformat(span["end"]) - datetime.fromisoformat(span["start"])


def outline(fall):
    return [(span["kind"], span["name"], span.get("outcome")) for span in fall["spans"]]


async def test_a_turn_has_all_its_changes_whether_it_failed_was_rolled_back_or_rerun(app):
    helix, get = await app(writer)
    session = helix.session("s")
    for text in ("write a b", "write c fail", "write d e"):
        await rest(helix.execute(writer, text, session_id="s"))
    last = (await get("turns"))["turns"][0]
    assert [each["can_rerun"] for each in last["checkpoints"]] == [True, True, False]
    await rest(session.resume(from_checkpoint=last["checkpoints"][0]["id"]))
    await rest(session.edit(last["message_index"], "write f"))

    turns = (await get("turns"))["turns"]

    assert [
        (t["text"], t["files"], t["tools"], t["rolled_back"], t["is_rerun"]) for t in turns
    ] == [
        ("write f", ["f.txt"], {"write": 1}, False, False),
        ("write d e", ["d.txt", "e.txt"], {"write": 1}, True, True),
        ("write d e", ["d.txt", "e.txt"], {"write": 2}, True, False),
        ("write c fail", ["c.txt"], {"write": 1}, False, False),
        ("write a b", ["a.txt", "b.txt"], {"write": 2}, False, False),
    ]
    assert [turn.get("status") for turn in turns[-2:]] == ["failed", "completed"]
    assert [turn.get("message_index") for turn in turns] == [9, None, None, 6, 0]
    for turn in turns:
        assert [change["path"] for change in await get(f"turns/{turn['id']}/diff")] == turn["files"]
    paged, page = [], {"before": 2**40}
    while "before" in page:
        page = await get("turns", limit=1, before=page["before"])
        paged += page["turns"]
    assert paged == turns
    assert [each["kind"] for each in page["origin"]] == ["created"]
    copied = (await get("turns", (await session.branch()).id))["turns"]
    assert [turn["files"] for turn in copied] == [["f.txt"], ["c.txt"], ["a.txt", "b.txt"]]
    failed = await get(f"runs/{turns[3]['run_id']}/waterfall")
    assert [(kind, outcome) for kind, _, outcome in outline(failed)[-2:]] == [
        ("model", "failed"),
        ("failure", "failed"),
    ]


async def test_a_page_of_a_thousand_turns_reads_only_its_own_rows(app, monkeypatch):
    helix, get = await app(writer)
    said = [m for n in range(1000) for m in (Message.user(f"q{n}"), Message.assistant("a"))]
    await helix.create_session("s", writer, messages=said)
    backend, read = helix.store.transactor.backend, []
    read_log = backend.read_log
    monkeypatch.setattr(
        backend, "read_log", lambda *span: read.append(span[3] - span[2]) or read_log(*span)
    )

    page = await get("turns", before=1000)

    assert [turn["text"] for turn in page["turns"]] == [f"q{n}" for n in range(499, 479, -1)]
    assert sum(read) < 120


async def test_a_waterfall_follows_a_turn_through_its_waits_and_runs(app, clock, monkeypatch):
    monkeypatch.setattr(waterfall, "REACHES", (2, 500))
    helix, get = await app(agent := support())
    session, first = helix.session("s"), await helix.execute(agent, "Help", session_id="s")
    [approval] = (await first.result()).pending
    await clock.advance(600)
    await session.approve(approval.call_id, by="ann")
    await rest(session.run())
    asleep = await get(f"runs/{first.id}/waterfall")
    assert (outline(asleep)[-1], asleep["is_over"]) == (("sleep", "follow_up", None), False)
    await clock.advance(timedelta(days=3))
    await rest(session.run())
    await clock.advance(timedelta(hours=2))
    await helix.send_event("paid", "yes")
    [question] = await eventually(helix.pending)
    await session.submit_tool_result(question.call_id, "Yes")
    await rest(session.run())
    last = await session.run()

    fall = await get(f"runs/{first.id}/waterfall")

    assert sorted(outline(fall)[4:7]) == [
        ("call", "look_up", "done"),
        ("child", "policy", "done"),
        ("model", "policy", "done"),
    ]
    assert outline(fall)[:4] + outline(fall)[7:] == [
        ("message", "Help", "done"),
        ("model", "support", "failed"),
        ("backoff", "support", "done"),
        ("model", "support", "done"),
        ("model", "support", "done"),
        ("approval", "refund", "approved"),
        ("call", "refund", "done"),
        ("model", "support", "done"),
        ("call", "follow_up", "done"),
        ("sleep", "follow_up", "done"),
        ("event", "follow_up", "done"),
        ("question", "follow_up", "done"),
        ("model", "support", "done"),
        ("handoff", "billing", "done"),
        ("model", "billing", "done"),
    ]
    of = {span["kind"]: span for span in fall["spans"]}
    assert abs(lasted(of["sleep"]) - timedelta(days=3)) < timedelta(seconds=1)
    assert timedelta(hours=1) < lasted(of["event"]) < timedelta(hours=3)
    assert lasted(of["approval"]) >= timedelta(minutes=10)
    assert of["approval"]["by"] == "ann"
    assert {of[kind]["parent"] for kind in ("sleep", "event", "question")} == {of["call"]["id"]}
    assert of["child"]["usage"]["requests"] == 1
    assert fall["usage"] == (await session.usage()).total.model_dump()
    assert (await get(f"runs/{last.id}/waterfall"))["spans"] == fall["spans"]
    monkeypatch.setattr(waterfall, "REACHES", (9,))
    for run in await session.runs():
        assert (await get(f"runs/{run.id}/waterfall"))["is_partial"]


async def test_a_denial_a_stop_and_a_message_in_place_of_an_answer_end_their_spans(app):
    gate = Gate()

    async def hold() -> None:
        await gate.pass_through()

    model = ScriptedModel(call("refund", amount=1), call("refund", amount=2), call("hold"), "ok")
    helix, get = await app(agent := Agent("a", model=model, tools=[refund, hold]))
    session, first = helix.session("s"), await helix.execute(agent, "one", session_id="s")
    await session.deny((await first.result()).pending[0].call_id)
    await rest(session.run())
    second = await helix.execute(agent, "two", session_id="s")
    await gate.reached()
    assert outline(await get(f"runs/{second.id}/waterfall"))[-1] == ("call", "hold", None)
    await session.interrupt()

    assert [each[::2] for each in outline(await get(f"runs/{first.id}/waterfall"))] == [
        ("message", "done"),
        ("model", "done"),
        ("approval", "denied"),
        ("model", "done"),
        ("approval", "unfinished"),
    ]
    assert [each[::2] for each in outline(await get(f"runs/{second.id}/waterfall"))] == [
        ("message", "done"),
        ("model", "done"),
        ("call", "stopped"),
        ("stop", "done"),
    ]
    turns = (await get("turns"))["turns"]
    assert [turn.get("status") for turn in turns] == ["interrupted", None]
    for _ in range(2):  # The second writes a checkpoint, which is of neither turn's end.
        await session.rewind(turns[1]["checkpoints"][0]["id"])
    assert [each["kind"] for each in (await get("turns"))["turns"][0]["checkpoints"]] == ["stop"]
