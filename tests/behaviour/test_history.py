"""Complete history: the model gets all of it or no call is made, and Temporal gets none of it."""

import pytest
from temporalio.api.enums.v1 import EventType

from helix_temporal import Agent, Message, tool
from helix_temporal.core.activity_payloads import StepResult
from helix_temporal.testing import ScriptedModel, call
from tests.support.engines import ended
from tests.support.looking import events, histories, replay, stored_bytes, turn
from tests.support.stores import Faulty, needs_temporal, on
from tests.support.wire import ANTHROPIC, CHAT, Call, Reply, Thinking


def chatter(count):
    return [(Message.assistant if n % 2 else Message.user)(f"line {n}") for n in range(count)]


@pytest.mark.parametrize(
    ("store_url", "model"), [("sqlite", CHAT), ("postgres", ANTHROPIC)], indirect=["store_url"]
)
async def test_twelve_thousand_messages_reach_the_provider_whole(serve, wire, model):
    helix = await serve(Agent("a", model=model))
    await helix.store.create_session("s", "a", messages=chatter(12_000))
    wire.script("done")

    assert (await turn(helix, "a", "last")).output == "done"

    [request] = wire.requests
    expected = [f"line {n}" for n in range(12_000)] + ["last"]
    assert [row.text for row in request.conversation] == expected


@needs_temporal
async def test_no_workflow_history_holds_text_from_an_earlier_turn(serve):
    def look_up() -> str:
        return "early-result"

    model = ScriptedModel(call("look_up"), "early-answer", "late-answer")
    helix = await serve(Agent("a", model=model, tools=[look_up], instructions="secret-rules"))
    await turn(helix, "a", "early-question")
    run = await helix.execute("a", "late-question", session_id="s")

    [history] = await histories(helix, run.workflow_id)

    assert b"late-answer" in stored_bytes(history)
    assert b"early-" not in stored_bytes(history)
    assert b"secret-rules" not in stored_bytes(history)
    [done] = [
        event.activity_task_completed_event_attributes.result.payloads
        for event in history.events
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED
    ]
    step = StepResult.from_wire(*await helix.temporal.data_converter.decode(done))
    assert (step.base_message_count, [m.text for m in step.new_messages]) == (5, ["late-answer"])


@needs_temporal
@pytest.mark.parametrize(
    ("store_url", "local"), [("postgres", False), ("sqlite", True)], indirect=["store_url"]
)
async def test_a_turn_of_two_hundred_steps_keeps_every_history_small(serve, local):
    @tool(local=False)  # So that, unless the agent is local, a step is two activities.
    def fetch() -> str:
        return "x" * 2048

    model = ScriptedModel(*[call("fetch")] * 200, "done")
    helix = await serve(Agent("a", model=model, tools=[fetch], max_steps=201, local=local))

    run = await helix.execute("a", "go", session_id="s")

    assert (await run.result()).output == "done"
    assert [len(request.messages) for request in model.requests] == list(range(1, 402, 2))
    chain = await histories(helix, run.workflow_id)
    assert len(chain) == (1 if local else 2)
    for history in chain:
        assert len(history.events) <= 4096
        assert len(stored_bytes(history)) <= 4 * 2**20
        await replay(history)


@needs_temporal
async def test_large_arguments_and_results_are_whole_and_stay_out_of_temporal(serve):
    def double(text: str) -> str:
        return text + text[:2_000_000]

    big = "ab" * 1_500_000
    model = ScriptedModel(call("double", text=big), lambda r: r.messages[-1].text)
    helix = await serve(Agent("a", model=model, tools=[double]))

    run = await helix.execute("a", "go", session_id="s")

    assert (await run.result()).output == "ab" * 2_500_000
    assert (await helix.session("s").messages())[1].calls[0].arguments == {"text": big}
    [end] = await events(run, "tool_end")
    assert end.result.ref.size > 5_000_000 > 1000 > len(end.result.text)
    [history] = await histories(helix, run.workflow_id)
    assert len(stored_bytes(history)) < 20_000


@on("sqlite")
async def test_a_signed_thinking_block_goes_back_as_it_came(serve, wire):
    def ping() -> str:
        return "pong"

    thinking = Thinking("hmm " * 3000, signature="c2lnbmVk+/=" * 900)
    wire.script(Reply(thinking, Call("ping")), "one", "two")
    agent = Agent("a", model=ANTHROPIC, tools=[ping])

    await turn(await serve(agent), "a")
    await turn(await serve(agent), "a")

    assert [request.conversation[1].thinking for request in wire.requests[1:]] == [[thinking]] * 2


@pytest.mark.parametrize(
    ("damage", "found", "cause"),
    [
        (lambda rows: rows[1:], 4, "missing"),
        (lambda rows: [*rows, rows[0]], 6, "repeated"),
        (lambda rows: [b"{", *rows[1:]], 4, "doesn't parse"),
    ],
)
async def test_a_damaged_history_fails_the_run_with_no_model_call(
    serve, store_url, damage, found, cause
):
    store, model = Faulty(store_url), ScriptedModel("never")
    helix = await serve(Agent("a", model=model), store=store)
    await helix.store.create_session("s", "a", messages=chatter(4))
    store.after["read_log"] = lambda rows, key, log, *_: damage(rows) if log == "rows" else rows

    run = await helix.execute("a", "go", session_id="s")
    error = (await run.result()).error

    assert (error.code, error.retryable) == ("state_history_incomplete", False)
    assert f"counts 5 messages, but the store gave {found}" in error.message
    assert cause in error.message
    assert model.requests == []
    assert (await helix.session("s").runs())[-1].error == error
    assert (await events(run))[-1].error == error
    assert await ended(helix, run.workflow_id) == "failed"


@pytest.mark.durable
async def test_a_blip_while_loading_only_delays_the_run(serve, store_url):
    store, blips = Faulty(store_url), [ConnectionResetError(), TimeoutError()]
    helix = await serve(Agent("a", model=ScriptedModel("done")), store=store)

    def blip(key, log, *_):
        if log == "rows" and blips:
            raise blips.pop()

    store.before["read_log"] = blip

    assert (await turn(helix, "a")).output == "done"
    assert blips == []


async def test_an_empty_reply_completes_the_run_and_writes_no_row(serve):
    helix = await serve(Agent("a", model=ScriptedModel(" ")))

    assert (await turn(helix, "a")).status == "completed"
    assert [m.role for m in await helix.session("s").messages()] == ["user"]
