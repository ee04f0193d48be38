"""Client tools and approvals: suspending, answering and redirecting."""

from datetime import date

import pytest
from pydantic import BaseModel
from temporalio.service import RPCStatusCode

from helix_temporal import Agent, HelixError, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.engines import ended
from tests.support.looking import events, pause, results, snapshot, transcript, turn
from tests.support.starts import Starts
from tests.support.stores import on
from tests.support.waiting import Gate
from tests.support.wire import Call, Reply, Thinking


class Slot(BaseModel):
    day: date


class Ledger(BaseModel):
    refunds: list[str] = []


@tool(client=True)
def ask(question: str = "?") -> str: ...


@tool(client=True)
def pick() -> Slot: ...


@tool(approval=True)
def refund(ctx: ToolContext[Ledger], order: str) -> str:
    ctx.state.refunds.append(order[:9])
    return f"refunded {len(order)}"


def look() -> str:
    return "seen"


def desk(*calls, tools=(), **options):
    model = ScriptedModel(calls, lambda request: "done")
    return Agent("a", model=model, tools=[ask, pick, refund, look, *tools], state=Ledger, **options)


@pytest.mark.durable
@pytest.mark.parametrize("local", [False, True])
async def test_a_client_call_suspends_the_run_and_its_answer_resumes_it(serve, local):
    helix = await serve(desk(call("ask", question="Name?"), local=local))
    session, first = helix.session("s"), await helix.execute("a", "go", session_id="s")

    result = await first.result()

    [pending] = result.pending
    assert (result.status, result.output) == ("suspended_client_tool", None)
    assert (pending.name, pending.kind, pending.arguments) == (
        "ask",
        "client",
        {"question": "Name?"},
    )
    assert ((await session.info()).status, (await session.info()).pending) == ("paused", [pending])
    assert [e.type for e in await events(first)][-2:] == ["tool_start", "run_paused"]
    assert await ended(helix, first.workflow_id) == "completed"

    answered = await session.submit_tool_result(pending.call_id, result="Ada")

    assert (answered.status, (await answered.run.result()).output) == ("accepted", "done")
    assert answered.run.workflow_id.endswith("__resume-3")
    assert (await events(answered.run))[0].type == "run_resumed"
    assert (await transcript(helix))[2:] == ["ask -> Ada", "assistant: done"]
    assert [run.status for run in await session.runs()] == ["suspended_client_tool", "completed"]
    assert [c.kind for c in await session.checkpoints()] == [
        "created",
        "suspension",
        "step",
        "turn_end",
    ]


async def test_siblings_run_before_the_suspension_and_never_again(serve):
    runs = []

    def count() -> int:
        runs.append(1)
        return len(runs)

    helix = await serve(desk(call("refund", order="o" * 9000), call("count"), tools=[count]))
    run = await helix.execute("a", "go", session_id="s")
    result = await run.result()
    [pending] = result.pending

    assert (result.status, runs) == ("suspended_step_partial", [1])
    assert (pending.kind, pending.arguments) == ("approval", {"order": "o" * 9000})
    assert [e.name for e in await events(run, "tool_approval_request")] == ["refund"]
    assert [e.name for e in await events(run, "tool_start")] == ["count"]

    await (await helix.session("s").approve(pending.call_id)).run.result()

    assert (await transcript(helix))[2:] == [
        "refund -> refunded 9000",
        "count -> 1",
        "assistant: done",
    ]
    assert (await helix.session("s").info()).state == {"refunds": ["o" * 9]}


async def test_a_denied_call_never_runs_and_the_model_gets_the_reason(serve):
    helix = await serve(desk(call("refund", order="o1"), call("ask")))
    session, (approval, question) = await pause(helix)

    assert (await session.deny(approval, reason="Too old.")).run is None
    await (await session.submit_tool_result(question, error="No screen.")).run.result()

    denied, failed = await results(helix)
    assert (denied.error_code, "Too old." in denied.text) == ("denied", True)
    assert (failed.error_code, failed.text) == ("client_error", "No screen.")
    assert (await session.info()).state == {"refunds": []}


@pytest.mark.parametrize(
    "predicate",
    [
        lambda amount: amount > 100,
        lambda arguments: arguments["amount"] > 100,
        lambda **arguments: arguments["amount"] > 100,
        lambda amount: 1 / (amount - 500) > 0,
    ],
)
@on("sqlite")
async def test_a_predicate_decides_and_one_that_raises_asks(serve, predicate):
    @tool(approval=predicate)
    def pay(to: str, amount: int) -> int:
        return amount

    calls = call("pay", to="x", amount=5), call("pay", to="x", amount=500)
    helix = await serve(desk(*calls, tools=[pay]))

    assert [p.arguments["amount"] for p in (await turn(helix, "a")).pending] == [500]


async def test_the_first_answer_stands(serve):
    helix = await serve(desk(call("ask"), call("ask"), call("look")))
    session, (one, two) = await pause(helix)
    server_call = (await session.messages())[1].calls[2].call_id

    async def status(call_id, result):
        return (await session.submit_tool_result(call_id, result=result)).status

    assert [await status(two, "b"), await status(two, "x")] == ["accepted", "already_completed"]
    assert [p.call_id for p in (await session.info()).pending] == [one]
    await (await session.submit_tool_result(one, result="a")).run.result()
    before = await snapshot(helix)

    assert await status(one, "x") == "already_completed"
    assert [await status(c, "x") for c in ("nope", server_call)] == ["unknown_tool_call"] * 2
    assert await snapshot(helix) == before
    assert [result.text for result in await results(helix)] == ["a", "b", "seen"]


async def test_an_answer_of_the_wrong_kind_or_type_is_refused(serve, client):
    await pause(await serve(desk(call("pick"), call("refund", order="o1"))))
    helix = await client()
    session = helix.session("s")
    choice, approval = [pending.call_id for pending in (await session.info()).pending]
    before = await snapshot(helix)

    for refused in (
        session.approve(choice),
        session.deny(choice),
        session.submit_tool_result(approval, result="done"),
        session.submit_tool_result(choice),
        session.submit_tool_result(choice, result={"day": "soon"}),
        session.submit_tool_result(choice, result=object()),
        session.submit_tool_result(choice, result={"day": "2030-01-01"}, error="and this"),
    ):
        with pytest.raises(HelixError) as refusal:
            await refused
        assert refusal.value.code == "validation_error"

    assert await snapshot(helix) == before
    answered = await session.submit_tool_result(choice, result=Slot(day=date(2030, 1, 1)))
    assert answered.status == "accepted"


@pytest.mark.durable
async def test_answers_that_land_mid_step_are_not_missed(serve):
    gate = Gate()
    calls = call("pass_through"), call("ask"), call("refund", order="o1")
    helix = await serve(desk(*calls, tools=[gate.pass_through]))
    session, run = helix.session("s"), await helix.execute("a", "go", session_id="s")
    await gate.reached()
    question, approval = (await session.info()).pending

    answers = [
        await session.submit_tool_result(question.call_id, result="yes"),
        await session.approve(approval.call_id),
    ]
    gate.open()

    assert [(answer.status, answer.run) for answer in answers] == [("accepted", None)] * 2
    assert (await run.result()).output == "done"
    assert [result.text for result in await results(helix)] == ["null", "yes", "refunded 2"]


async def test_resume_with_answers_missing_changes_nothing(serve):
    helix = await serve(desk(call("ask")))
    session, _ = await pause(helix)
    before = await snapshot(helix)

    assert (await (await session.resume()).result()).status == "suspended_client_tool"
    assert await snapshot(helix) == before


async def test_a_new_message_redirects_a_paused_turn(serve):
    helix = await serve(desk(call("ask"), call("ask"), call("refund", order="o1"), call("look")))
    session, (answered, ignored, approved) = await pause(helix)
    await session.submit_tool_result(answered, result="kept")
    await session.approve(approved)

    run = await helix.execute("a", "never mind", session_id="s")

    assert (await run.result()).output == "done"
    assert (await transcript(helix))[2:] == [
        *("ask -> kept", "ask -> not_executed", "refund -> not_executed", "look -> seen"),
        *("user: never mind", "assistant: done"),
    ]
    assert (await results(helix))[1].reason == "unpaired_on_continuation"
    assert (await session.submit_tool_result(ignored, result="x")).status == "already_completed"
    assert len(await events(session, "tool_start")) == len(await events(session, "tool_end")) == 4


async def test_a_refused_start_takes_back_a_redirect_but_never_an_answer(
    serve, client, temporal_address
):
    helix = await serve(desk(call("ask")))
    _, [question] = await pause(helix)
    refusing = await Starts(RPCStatusCode.PERMISSION_DENIED).client(temporal_address)
    session = (await client(temporal=refusing)).session("s")

    with pytest.raises(HelixError, match="refused"):
        await session.resume(message="never mind")
    answered = await session.submit_tool_result(question, result="Ada")

    assert (answered.status, (await answered.run.result()).output) == ("accepted", "done")
    assert (await transcript(helix))[2:] == ["ask -> Ada", "assistant: done"]


@pytest.mark.durable
async def test_twenty_answers_from_several_processes_resume_exactly_one_run(serve, fleet):
    helix = await serve(agent := desk(*[call("ask")] * 20))
    session, calls = await pause(helix)

    # Each call is answered by two of the four.
    outcomes = await fleet.answer_at_once("s", [calls[:10], calls[10:], calls[::2], calls[1::2]])

    statuses = [status for status, _ in outcomes]
    assert (statuses.count("accepted"), statuses.count("already_completed")) == (20, 20)
    [resumed] = [run_id for _, run_id in outcomes if run_id]
    assert (await (await session.run()).result()).output == "done"
    assert [run.id for run in await session.runs()][1:] == [resumed]
    assert [result.text for result in await results(helix)] == calls
    assert len(agent.model.requests) == 2


@on("postgres")
async def test_a_session_waits_through_the_loss_of_every_process(wire, fleet, client, effects):
    thinking = Thinking("Careful.", signature="c2ln+/==")
    wire.script(Reply(thinking, Call("charge"), Call("refund")), "Done.")
    await fleet.start("shop")
    session, [approval] = await pause(helix := await client(), "shop")
    await ended(helix, (await session.run()).workflow_id)
    await fleet.kill()

    await fleet.start("shop")
    answered = await (await client()).session("s").approve(approval)

    assert (await answered.run.result()).output == "Done."
    assert effects.lines == ["charge", "refund"]
    assert wire.requests[1].conversation[1].thinking == [thinking]
