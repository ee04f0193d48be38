"""Rewind, undo, resume from a checkpoint, edit, branch and retry."""

import asyncio
import signal

import pytest
from pydantic import BaseModel
from temporalio.service import RPCStatusCode

from helix_temporal import Agent, AgentAlreadyRunningError, HelixError, ToolContext, tool
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.rules import waits
from helix_temporal.core.rules.append_messages import check_conversation
from helix_temporal.testing import ScriptedModel, call
from tests.support.engines import ended
from tests.support.looking import events, outline, snapshot, transcript, turn
from tests.support.starts import Starts
from tests.support.stores import Faulty, needs_temporal, on
from tests.support.waiting import Gate, first_event
from tests.support.wire import Call, Hold, Reply


class Notes(BaseModel):
    lines: list[str] = []


@tool(client=True, timeout=600)
def ask() -> str: ...


class Scribe:
    """An agent that notes each message and then says "ok", unless the message asks for trouble."""

    def __init__(self, **options):
        self.gate, self.noted, self.failures = Gate(), [], set()
        self.model = ScriptedModel(self.reply)
        tools = [self.note, tool(self.gate.pass_through, name="wait"), ask]
        self.agent = Agent("a", model=self.model, tools=tools, state=Notes, **options)

    def note(self, ctx: ToolContext[Notes], text: str) -> None:
        ctx.state.lines.append(text)
        self.noted.append(text)
        if self.agent.workspace:
            (ctx.workspace / text).write_text("noted")

    async def reply(self, request):
        last = request.messages[-1]
        if (last.result.name if last.result else last.text) in self.failures:
            raise ProviderError("No.", ErrorCode.PROVIDER_BAD_REQUEST)
        if last.text == "think":
            await self.gate.pass_through()
        if last.result or last.hidden:
            return "ok"
        return [call("note", text=last.text), *([call(last.text)] * (last.text in ("wait", "ask")))]


@pytest.fixture
def scribe():
    return Scribe()


@pytest.fixture
async def helix(serve, scribe):
    return await serve(scribe.agent)


@pytest.fixture
def session(helix):
    return helix.session("s")


async def say(helix, *texts):
    """Run a turn for each text. Gives the checkpoint at the end of each."""
    ends = []
    for text in texts:
        await turn(helix, "a", text)
        ends.append((await helix.session("s").checkpoints())[-1].id)
    return ends


async def stopped_turn(helix, scribe, text, stop):
    arrivals, run = scribe.gate.arrivals, await helix.execute("a", text, session_id="s")
    if text == "wait":
        await first_event(run, "tool_end")
    await scribe.gate.reached(arrivals + 1)
    await getattr(helix.session("s"), stop)()


async def said(session):
    return [m.text for m in await session.messages() if m.role == "user"]


async def lines(session):
    return (await session.info()).state["lines"]


async def statuses(session):
    return [run.status for run in await session.runs()]


@pytest.mark.parametrize("stop", ["interrupt", "cancel"])
@pytest.mark.parametrize("second", ["wait", "think"])
async def test_editing_after_a_stopped_turn_keeps_that_turn(serve, stop, second):
    helix = await serve((scribe := Scribe(workspace=True)).agent)
    session = helix.session("s")
    await say(helix, "one")
    await stopped_turn(helix, scribe, second, stop)
    before, state = await session.messages(), await lines(session)
    await say(helix, "three")

    run = await session.edit(len(before), "edited")

    assert (await run.result()).output == "ok"
    assert outline(scribe.model.requests[-2].messages) == [*outline(before), "user: edited"]
    assert await lines(session) == [*state, "edited"]
    assert {file.path for file in await session.files()} == {*state, "edited"}
    assert (await statuses(session))[2:] == ["rolled_back", "completed"]
    assert (await statuses(session))[1] in ("interrupted", "cancelled")
    assert "__rewind-" in run.workflow_id


@pytest.mark.durable
async def test_a_rewind_rolls_later_runs_back_and_can_be_undone(helix, session, scribe):
    scribe.failures = {"fail"}
    [first] = await say(helix, "one")
    await stopped_turn(helix, scribe, "wait", "interrupt")
    await say(helix, "three", "fail")
    before, own = await session.info(), await statuses(session)
    history, requests = await session.messages(), len(scribe.model.requests)

    undo = await session.rewind(first)

    info = await session.info()
    assert own == ["completed", "interrupted", "completed", "failed"]
    assert await statuses(session) == ["completed", *["rolled_back"] * 3]
    assert (info.status, info.state, info.error) == ("completed", {"lines": ["one"]}, None)
    assert (info.message_count, info.usage, info.version) == (4, before.usage, before.version + 1)
    assert (await session.checkpoints())[-1].id == first
    assert (await (await session.run()).result()).output == "ok"

    await session.rewind(undo)

    assert (await statuses(session), await session.messages()) == (own, history)
    assert ((await session.info()).state, (await session.info()).error) == (
        before.state,
        before.error,
    )
    assert len(scribe.model.requests) == requests
    assert len(await events(session, "rewound")) == 2


async def test_the_status_after_a_rewind_follows_the_checkpoint(helix, session):
    _, [question] = await pause_at_ask(helix)
    await (await session.submit_tool_result(question, result="yes")).run.result()

    found = {}
    for checkpoint in await session.checkpoints():
        await session.rewind(checkpoint.id)
        branch = await session.branch(checkpoint.id)
        found[checkpoint.kind] = {(await each.info()).status for each in (session, branch)}

    assert found == {
        "created": {"interrupted"},
        "suspension": {"paused"},
        "step": {"interrupted"},
        "turn_end": {"completed"},
    }


async def pause_at_ask(helix):
    result = await turn(helix, "a", "ask")
    return helix.session("s"), [pending.call_id for pending in result.pending]


async def test_a_later_call_is_dropped_and_an_earlier_one_is_open_again(helix, session, scribe):
    _, [early] = await pause_at_ask(helix)
    suspension, [first] = (await session.checkpoints())[-1], (await session.info()).pending
    await (await session.submit_tool_result(early, result="old")).run.result()
    _, [late] = await pause_at_ask(helix)

    run = await session.resume(from_checkpoint=suspension.id)

    [again] = (await run.result()).pending
    assert (again.call_id, again.deadline > first.deadline) == (early, True)
    assert (await events(run))[0].from_checkpoint_id == suspension.id
    assert (await first_event(session, "tool_end", call_id=late)).error_code == "aborted"
    assert (await session.submit_tool_result(late, result="x")).status == "unknown_tool_call"
    await helix.store.transactor.commit("s", lambda tx: waits.expire(tx, [1, 2]))
    await (await session.submit_tool_result(early, result="new")).run.result()
    assert (await transcript(helix))[2:] == ["note -> null", "ask -> new", "assistant: ok"]
    assert scribe.noted == ["ask", "ask"]
    assert len(await events(session, "tool_start")) == len(await events(session, "tool_end"))


async def test_resuming_from_a_turn_s_end_sends_the_next_message_again(helix, session):
    first, _ = await say(helix, "one", "two" * 3000)

    await (await session.resume(from_checkpoint=first)).result()
    assert await said(session) == ["one", "two" * 3000]

    await session.rewind(first)
    await (await session.resume(from_checkpoint=first)).result()
    assert await lines(session) == ["one", "two" * 3000]

    await (await session.resume("other", from_checkpoint=first)).result()
    await (await session.resume(from_checkpoint=(await session.checkpoints())[-1].id)).result()
    assert await said(session) == ["one", "other", "Continue."]
    assert (await session.messages())[-2].hidden


async def test_a_branch_has_its_moment_and_goes_its_own_way(helix, session):
    first, _ = await say(helix, "one", "two")
    branches = [await session.branch(first), await session.branch(message_index=4, session_id="b")]
    await session.delete()

    run = await branches[1].resume("three")
    await run.result()
    await (await branches[0].edit(0, "zero")).result()

    assert [await lines(branch) for branch in branches] == [["zero"], ["one", "three"]]
    assert run.workflow_id.endswith("__branch-1")


async def test_each_side_of_a_paused_branch_answers_its_own_call(helix, session):
    _, [question] = await pause_at_ask(helix)
    branch = await session.branch()

    assert [p.call_id for p in (await (await branch.resume()).result()).pending] == [question]
    await (await branch.submit_tool_result(question, result="there")).run.result()

    assert (await session.info()).status == "paused"
    assert (await branch.messages())[3].text == "there"


async def test_retry_sends_only_the_unanswered_message_again(helix, session, scribe):
    scribe.failures = {"a", "b"}
    await say(helix, "one", "a", "b")
    scribe.failures = {"a"}

    run = await session.retry()

    assert ((await run.result()).status, "__retry-" in run.workflow_id) == ("completed", True)
    assert await said(session) == ["one", "a", "b"]
    assert await statuses(session) == ["completed", "failed", "rolled_back", "completed"]


async def test_retry_can_replace_the_message_or_go_further_back(helix, session, scribe):
    scribe.failures = {"bad"}
    first, *_ = await say(helix, "one", "two", "bad")

    await (await session.retry("good")).result()
    assert await said(session) == ["one", "two", "good"]

    await say(helix, "bad")
    await (await session.retry(checkpoint_id=first)).result()
    assert await said(session) == await lines(session) == ["one", "two"]


@needs_temporal
async def test_retry_from_the_middle_of_a_turn_runs_no_tool_again(helix, session, scribe):
    scribe.failures = {"note"}
    await say(helix, "one")
    scribe.failures = set()
    assert (await (await session.retry()).result()).output == "ok"

    run = await helix.execute("a", "wait", session_id="s")
    await first_event(run, "tool_end")
    await helix.temporal.get_workflow_handle(run.workflow_id).cancel()
    await run.result()
    assert (await (await session.retry()).result()).output == "ok"

    assert scribe.noted == await lines(session) == ["one", "wait"]


async def test_after_a_forced_ending_retry_needs_a_message(serve):
    helix = await serve(Scribe(max_steps=1).agent)
    await say(helix, "one")

    with pytest.raises(HelixError, match="Give retry a message"):
        await helix.session("s").retry()

    await (await helix.session("s").retry("two")).result()
    assert await said(helix.session("s")) == ["one", "two"]


async def test_every_refusal_leaves_the_session_identical_and_starts_nothing(
    helix, client, scribe, temporal_address
):
    await turn(helix, "a", session_id="other")
    foreign = (await helix.session("other").checkpoints())[0].id
    [own] = await say(helix, "one")
    starts = Starts()
    session = (await client(temporal=await starts.client(temporal_address))).session("s")

    async def refuses(code, *calls):
        before = await snapshot(helix)
        for refused in calls:
            with pytest.raises(HelixError) as refusal:
                await refused
            assert (refusal.value.code, refusal.value.retryable) == (code, False)
        assert (await snapshot(helix), starts.ids) == (before, [])

    def naming(checkpoint, **options):
        yield session.rewind(checkpoint, **options)
        yield session.resume(from_checkpoint=checkpoint, **options)
        yield session.retry(checkpoint_id=checkpoint, **options)

    await refuses("state_checkpoint_foreign", *naming(foreign), session.branch(foreign))
    await refuses("state_checkpoint_not_found", *naming("nope"), session.branch(f"{own}0"))
    await refuses("state_session_exists", session.branch(session_id="other"))
    await refuses(
        "validation_error",
        *(session.edit(index, "x") for index in (-1, 1, 4)),
        *(session.edit(0, " "), session.retry(), session.branch(message_index=2)),
    )
    stale = {"expected_version": 1}
    await refuses(
        "state_already_running",
        *naming(own, **stale),
        *(session.edit(0, "x", **stale), session.resume("x", **stale)),
    )
    await helix.execute("a", "think", session_id="s")
    await scribe.gate.reached()
    await refuses("state_already_running", *naming(own), session.edit(0, "x"))
    assert len(await helix.sessions()) == 2


async def test_a_refused_start_after_a_rewind_fails_the_session(helix, client, temporal_address):
    await say(helix, "one", "two")
    temporal = await Starts(RPCStatusCode.PERMISSION_DENIED).client(temporal_address)

    with pytest.raises(HelixError, match="refused"):
        await (await client(temporal=temporal)).session("s").edit(4, "edited")

    session = helix.session("s")
    assert (await session.info()).error.code == "framework_start_refused"
    assert (await events(session))[-1].type == "run_failed"
    await (await session.retry()).result()
    assert await lines(session) == ["one", "edited"]


async def test_a_caller_that_dies_after_its_rewind_strands_nothing(helix, client, temporal_address):
    await say(helix, "one", "two")
    temporal = await Starts(RPCStatusCode.UNAVAILABLE).client(temporal_address)

    claimed = await (await client(temporal=temporal)).session("s").edit(4, "edited")

    run = await helix.session("s").resume()
    assert (run.workflow_id, (await run.result()).output) == (claimed.workflow_id, "ok")


@pytest.mark.durable
async def test_an_edit_or_an_answer_whose_acknowledgement_is_lost_counts_once(
    helix, client, store_url
):
    await say(helix, "one")
    session = (await client(store=(store := Faulty(store_url)))).session("s")

    store.lose_acknowledgement(b"rewound")
    [pending] = (await (await session.edit(0, "ask")).result()).pending
    store.lose_acknowledgement(b"run_resumed")
    answered = await session.submit_tool_result(pending.call_id, result="yes")

    assert (answered.status, (await answered.run.result()).output) == ("accepted", "ok")
    assert await statuses(session) == ["rolled_back", "suspended_step_partial", "completed"]


@pytest.mark.parametrize("rival", ["resume_from", "continue", "message", "answer", "retry", "stop"])
async def test_a_resume_from_a_checkpoint_and_its_rival_never_both_start(
    helix, client, scribe, rival
):
    clients = [await client(), await client()]
    scribe.failures = {"fail"}

    for n in range(4):
        name = f"s{n}"
        await turn(helix, "a", "one", session_id=name)
        one, two = (each.session(name) for each in clients)
        *_, step, end = await one.checkpoints()
        result = await turn(helix, "a", {"retry": "fail"}.get(rival, "ask"), session_id=name)
        if rival == "continue":
            await one.rewind(step.id)
        version = {"expected_version": (await one.info()).version}
        before = len(await one.runs())
        calls = [
            lambda: one.resume("think", from_checkpoint=end.id, **version),  # noqa: B023
            lambda: act(two, rival, end, result, version),  # noqa: B023
        ]

        outcomes = await asyncio.gather(*(c() for c in calls[:: (-1) ** n]), return_exceptions=True)

        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        assert all(isinstance(error, AgentAlreadyRunningError) for error in errors)
        assert len(await one.runs()) - before == (1 - len(errors) if rival == "stop" else 1)
        await one.cancel()
        check_conversation(await one.messages())
        texts = await said(one)
        assert "think" not in texts or (texts, await lines(one)) == (["one", "think"], ["one"])


def act(session, rival, checkpoint, result, version):
    match rival:
        case "resume_from":
            return session.resume("think", from_checkpoint=checkpoint.id, **version)
        case "answer":
            return session.submit_tool_result(result.pending[0].call_id, result="yes")
        case "stop":
            return session.cancel()
        case "retry":
            return session.retry("other", **version)
    return session.resume("other" if rival == "message" else None, **version)


@on("postgres")
async def test_a_frozen_worker_changes_nothing_when_it_wakes_after_a_rewind(
    wire, fleet, client, effects
):
    wire.script("First.", Reply("Stale ", hold := Hold(), Call("charge")), "Awake.")
    frozen, helix = await fleet.start("shop"), await client()
    await turn(helix, "shop")
    session = helix.session("s")
    first = (await session.checkpoints())[-1]
    run = await helix.execute("shop", "buy", session_id="s")
    await first_event(run, "text_delta")
    frozen.send_signal(signal.SIGSTOP)
    hold.release()
    await session.interrupt()
    await session.rewind(first.id)
    before = await snapshot(helix)

    frozen.send_signal(signal.SIGCONT)
    await ended(helix, run.workflow_id)

    assert (await snapshot(helix), effects.lines) == (before, [])
    assert (await run.result()).status == "rolled_back"


@on("sqlite")
async def test_resume_after_a_rewind_takes_up_what_is_there(helix, session):
    _, [question] = await pause_at_ask(helix)
    created, suspension = await session.checkpoints()
    await session.cancel()

    await session.rewind(suspension.id)
    assert [p.call_id for p in (await (await session.resume()).result()).pending] == [question]

    await say(helix, "redirect")
    await session.rewind((await session.checkpoints())[-3].id)
    assert (await statuses(session))[-1] == "rolled_back"

    await session.rewind(created.id)
    await (await session.resume()).result()
    assert await said(session) == ["ask"]


async def test_an_edit_s_key_gives_the_same_run_and_refuses_another_text(serve):
    helix = await serve(Agent("a", model=ScriptedModel(lambda request: "hello")))
    await turn(helix, "a")
    session = helix.session("s")
    await (first := await session.edit(0, "one", idempotency_key="k")).result()
    before = await snapshot(helix)

    assert (await session.edit(0, "one", idempotency_key="k")).id == first.id
    with pytest.raises(HelixError, match="key 'k' was used") as refusal:
        await session.edit(0, "two", idempotency_key="k")

    assert refusal.value.code == "validation_error"
    assert await snapshot(helix) == before
