"""Workers in processes of their own, killed or frozen at the worst moment."""

import signal

import pytest

from helix_temporal.core.rules.model_retry import CLOCK_ERROR
from tests.support.looking import events, results, transcript, turn
from tests.support.stores import on
from tests.support.waiting import eventually, first_event
from tests.support.wire import Call, Hold, HttpError, Reply, Thinking

QUICK = {"heartbeat_timeout": 2}

both_placements = pytest.mark.parametrize(
    ("store_url", "agent"), [("postgres", "shop"), ("sqlite", "local-shop")], indirect=["store_url"]
)


@pytest.mark.durable
async def test_a_turn_runs_with_the_worker_and_the_client_in_separate_processes(
    fleet, client, effects
):
    await fleet.start("scripted")
    helix = await client()

    assert (await turn(helix, "notes", "one")).output == "3 seen"
    assert (await turn(helix, "notes", "two")).output == "7 seen"
    assert effects.lines == ["one", "two"]


@both_placements
async def test_a_kill_during_a_model_call_loses_and_repeats_nothing(
    wire, fleet, client, effects, agent
):
    thinking = Thinking("Charge first.", signature="c2ln+/==")
    wire.script(Reply(thinking, Call("charge")), Reply("All ", Hold()), "Charged.")
    worker, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute(agent, "buy", session_id="s")
    await first_event(run, "text_delta")

    await fleet.kill(worker)
    await fleet.start("shop", timing=QUICK)

    assert (await run.result()).output == "Charged."
    assert effects.lines == ["charge"]
    assert (await transcript(helix))[2:] == ["charge -> charged", "assistant: Charged."]
    assert len(wire.requests) == 3
    assert wire.requests[2].conversation[1].thinking == [thinking]
    assert len(await events(run, "step_reset")) == 1
    assert (await helix.session("s").info()).state == {"items": 1}


@both_placements
async def test_a_kill_during_a_tool_never_runs_it_twice(wire, fleet, client, effects, agent):
    wire.script(Reply(Call("charge"), Call("charge", {"hang": True}), Call("charge")), "Hm.")
    worker, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute(agent, "buy", session_id="s")
    await eventually(lambda: len(effects.lines) == 2)

    await fleet.kill(worker)
    await fleet.start("shop", timing=QUICK)

    assert (await run.result()).output == "Hm."
    assert [r.error_code for r in await results(helix)] == [None, "outcome_unknown", None]
    assert (len(effects.lines), len(wire.requests)) == (3, 2)
    assert (await helix.session("s").info()).state == {"items": 2}
    assert len(await events(run, "tool_start")) == len(await events(run, "tool_end")) == 3


@on("postgres")
@pytest.mark.parametrize(("hangs", "runs", "error"), [(1, 2, None), (9, 3, "outcome_unknown")])
async def test_an_idempotent_tool_runs_again_with_its_key_three_times_at_most(
    wire, fleet, client, effects, hangs, runs, error
):
    wire.script(Reply(Call("reserve", {"hangs": hangs})), "Done.")
    worker, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute("shop", "reserve", session_id="s")

    for attempt in range(min(hangs, runs)):
        await eventually(lambda attempt=attempt: len(effects.lines) > attempt)
        await fleet.kill(worker)
        worker = await fleet.start("shop", timing=QUICK)

    assert (await run.result()).output == "Done."
    assert (len(effects.lines), len(set(effects.lines))) == (runs, 1)
    assert [result.error_code for result in await results(helix)] == [error]
    assert (await helix.session("s").info()).state == {"items": 0 if error else 1}


@on("postgres")
async def test_a_frozen_worker_s_reply_is_dropped_when_it_wakes(wire, fleet, client):
    wire.script(Reply("Stale ", hold := Hold(), "reply."), "Fresh reply.", "Next.")
    frozen, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute("shop", "hi", session_id="s")
    await first_event(run, "text_delta")
    frozen.send_signal(signal.SIGSTOP)
    hold.release()
    relief = await fleet.start("shop", timing=QUICK)
    assert (await run.result()).output == "Fresh reply."

    await fleet.kill(relief)
    frozen.send_signal(signal.SIGCONT)

    assert (await turn(helix, "shop", "more")).output == "Next."
    assert await transcript(helix) == [
        *("user: hi", "assistant: Fresh reply."),
        *("user: more", "assistant: Next."),
    ]


@pytest.mark.full
@both_placements
async def test_a_kill_during_a_wait_for_the_provider_neither_ends_it_nor_loses_the_run(
    wire, fleet, client, agent
):
    wire.script(HttpError(429, headers={"retry-after": "10"}), "Back.")
    worker, helix = await fleet.start("shop", timing=QUICK), await client()
    run = await helix.execute(agent, "buy", session_id="s")
    await first_event(run, "model_backoff")

    await fleet.kill(worker)
    await fleet.start("shop", timing=QUICK)

    assert (await run.result()).output == "Back."
    assert wire.requests[1].time - wire.requests[0].time >= 10 - CLOCK_ERROR
