"""Each step records what it was asked with, and reads back as what the provider received."""

from base64 import b64encode

import pytest
from pydantic import BaseModel
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool

from helix_temporal import (
    Agent,
    Attachment,
    Compaction,
    HelixError,
    Hooks,
    Message,
    Replace,
    Setup,
    ToolContext,
)
from helix_temporal.core.messages import ToolCallPart
from helix_temporal.core.session.records import RecordKind
from helix_temporal.core.session.sent import INLINE_PROMPT_CHARACTERS, PromptRecord
from helix_temporal.testing import ScriptedModel, call
from helix_temporal.testing.contract.scenarios import contents
from tests.support.apps.coders import coder
from tests.support.coding import Shell
from tests.support.coding.turns import each_program
from tests.support.engines import as_variables
from tests.support.howtos import run_howto
from tests.support.looking import turn
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES, Call, HttpError, Reply, Row

SCAN = Attachment(b"%PDF-" + b"x" * 6000, "application/pdf", "scan.pdf")


class Cart(BaseModel):
    items: int = 0


def add(ctx: ToolContext[Cart], what: str) -> str:
    """Put something in the cart."""
    ctx.state.items += 1
    return f"Added {what}."


def look() -> str:
    """Look at the card."""
    return "Visa 4111 of Ada"


def shop(*script, name="a", **options):
    options.setdefault("model", ScriptedModel(*script or [lambda request: "Yes."]))
    return Agent(
        name, instructions=lambda cart: f"{cart.items} items.", state=Cart, tools=[add], **options
    )


async def requests(session):
    return [await session.request(step.index) for step in await session.steps()]


def as_received(sent):
    """A recorded request, in the terms in which the stand-in reports what it got."""
    rows = [
        Row(
            message.role,
            message.text + "".join(file.label for file in message.attachments),
            calls=[Call(each.name, each.arguments, each.call_id) for each in message.calls],
            call_id=message.result and message.result.call_id,
            files=[(file.media_type, file.data) for file in message.attachments],
        )
        for message in sent.messages
    ]
    tools = {tool.name: tool.parameters for tool in sent.tools}
    return sent.model.partition(":")[2], sent.instructions, tools, rows


def received(request):
    return request.body["model"], request.instructions, request.tools, request.conversation


async def test_the_record_is_what_the_provider_got_through_summaries_a_handoff_and_a_fallback(
    serve, wire
):
    answered = []

    def provider(request):
        last = request.conversation[-1]
        if "<record>" in last.text:
            return "They shopped."
        if request.body["model"] == "local" and last.text.endswith("flaky"):
            return HttpError(503)
        answered.append(request)
        if last.role == "tool":
            return "Done."
        return Reply(Call("handoff__b") if last.text == "pay" else Call("add", {"what": "tea"}))

    wire.script(provider)
    till = Agent(
        "b", model="openai-chat:till", instructions="Take money.", state=Cart, tools=[look]
    )
    options = {"fallbacks": ["openai-chat:spare"], "model_settings": {"temperature": 0.5}}
    helix = await serve(shop(model=CHAT, context=Compaction(1200), handoffs=[till], **options))
    for said in ("word " * 300, "word " * 300 + "flaky", "word " * 300, "word " * 300, "pay"):
        assert (await turn(helix, "a", said)).error is None

    sent = await requests(helix.session("s"))

    assert [as_received(each) for each in sent] == [received(each) for each in answered]
    assert [each.model.partition(":")[2] for each in sent[1:4]] == ["local", "spare", "local"]
    assert [each.instructions for each in sent[:2]] == ["0 items.", "1 items."]
    assert [each.state["items"] for each in sent[:4]] == [0, 1, 1, 2]
    assert [bool(each.messages[0].summarises) for each in (sent[0], *sent[-2:])] == [0, 1, 0]
    assert [(each.agent, each.settings) for each in sent[-2:]] == [
        ("a", {"temperature": 0.5}),
        ("b", {}),
    ]
    assert answered[-2].body["temperature"] == 0.5
    assert sent[0].tools[0].description == answered[0].body["tools"][0]["function"]["description"]


@pytest.mark.full
@pytest.mark.parametrize("model", [RESPONSES, ANTHROPIC])
async def test_so_it_is_with_other_providers_and_an_attachment(serve, wire, model):
    wire.script(Reply(Call("add", {"what": "tea"})), "Done.")
    helix = await serve(shop(model=model))
    await turn(helix, "a", ["Buy this", SCAN])

    sent = await requests(helix.session("s"))

    if model == ANTHROPIC:  # The stand-in gives each block of a message a row of its own.
        for request in wire.requests:
            words, label, file = request.conversation[:3]
            request.conversation[:3] = [Row("user", words.text + label.text, files=file.files)]
    for ours, theirs in zip(map(as_received, sent), map(received, wire.requests), strict=True):
        assert ours == theirs


async def test_a_forced_call_is_recorded_as_it_finally_went_out(serve, wire):
    finish = Reply(Call("__finish__", {"items": 1}))
    wire.script("Hm.", finish, "Hm.", HttpError(400, "No tool_choice here."), finish)
    helix = await serve(shop(model=CHAT, output=Cart))
    for _ in range(2):
        await turn(helix, "a")

    _, forced, _, unforced = await requests(helix.session("s"))

    assert forced.force == "__finish__"
    assert (unforced.force, [tool.name for tool in unforced.tools]) == (None, ["__finish__"])
    assert list(wire.requests[-1].tools) == ["__finish__"]


@pytest.mark.full
async def test_a_fallback_model_of_pydantic_ai_names_the_member_that_answered(serve, wire):
    wire.script(HttpError(503), "Yes.")
    helix = await serve(Agent("a", model=FallbackModel(*map(infer_model, (CHAT, ANTHROPIC)))))
    await turn(helix, "a")

    assert (await helix.session("s").request()).model == ANTHROPIC


async def test_a_later_check_does_not_change_what_an_earlier_step_was_sent(serve):
    def hiding(word):
        return Hooks(check_result=lambda ctx, text: Replace(text.replace(word, "?")))

    second = Agent("b", model=ScriptedModel(lambda request: "Bye."), hooks=hiding("Ada"))
    script = ScriptedModel(call("look"), call("handoff__b"))
    helix = await serve(
        Agent("a", model=script, tools=[look], hooks=hiding("4111"), handoffs=[second])
    )
    old = [
        Message.user("Card?"),
        Message(
            role="assistant", parts=(asked := ToolCallPart(call_id="c", name="look", text="{}"),)
        ),
        Message.tool(asked.answer("Old 4111 of Ada")),
    ]
    await helix.create_session("s", "a", messages=old)
    await turn(helix, "a")
    session = helix.session("s")

    for each in (session, await session.branch()):
        sent = [await each.request(step.index) for step in (await each.steps())[1:]]
        given = [list(request.messages) for request in (*script.requests, *second.model.requests)]
        assert [request.messages for request in sent] == given
        assert (sent[0].messages[2].text, sent[-1].messages[2].text) == (
            "Old ? of Ada",
            "Old ? of ?",
        )


async def test_no_secret_is_stored(serve, wire, monkeypatch):
    monkeypatch.setenv("HELIX_CODEC_KEYS", f"k:{b64encode(bytes(32)).decode()}")
    monkeypatch.setenv("SHOP_API_KEY", "hush-from-env")
    wire.script("Yes.")
    settings = {
        "max_tokens": 99,
        "extra_headers": {"X-Pass": "hush-header"},
        "extra_body": {"gateway": {"api_key": "hush-body", "region": "eu"}},
    }
    server = MCPServerTool(
        id="crm", url="https://me:hush-url@crm.test/mcp", authorization_token="hush-native"
    )

    def prepare(ctx):
        return Setup(instructions=f"Use {ctx.secrets['crm']}, hush-from-env, and token=TOKEN.")

    tools = [server, WebSearchTool(max_uses=2)]
    helix = await serve(
        Agent("a", model=ANTHROPIC, model_settings=settings, tools=tools, prepare=prepare)
    )
    await turn(helix, "a", secrets={"crm": 'hush-"turn'})

    sent = await helix.session("s").request()

    assert "hush" not in str(await contents(helix.store, "s"))
    assert sent.instructions == "Use ***, ***, and token=TOKEN."
    assert sent.settings == {
        "max_tokens": 99,
        "extra_headers": {"X-Pass": "***"},
        "extra_body": {"gateway": {"api_key": "***", "region": "eu"}},
    }
    assert [(tool["kind"], tool.get("max_uses")) for tool in sent.native_tools] == [
        ("mcp_server", None),
        ("web_search", 2),
    ]


async def test_a_step_that_changes_nothing_writes_no_prompt_and_each_is_stored_once(serve):
    steps = call("look"), call("look"), "Done."
    helix = await serve(
        Agent("a", model=ScriptedModel(*steps), instructions="Be brief.", tools=[look])
    )
    written = []
    helix.store.transactor.observers.append(lambda tx: written.extend(tx.records))

    await turn(helix, "a")

    assert [kind for kind, _ in written].count(RecordKind.PROMPT) == 3
    assert str(await contents(helix.store, "s")).count("Be brief.") == 1
    assert (await helix.store.transactor.load("s")).format == 1


@pytest.mark.durable
async def test_records_follow_a_rewind_a_retry_and_a_branch_and_go_with_a_delete(serve):
    def obey(request):
        if (said := request.messages[-1].text) == "fail" and not failed:
            failed.append(said)
            raise HelixError("No.")
        return call("add", what=said) if request.messages[-1].role == "user" else "Done."

    failed, helix = [], await serve(shop(obey))
    session = helix.session("s")
    await turn(helix, "a", "tea")
    first = (await session.checkpoints())[-1].id
    await turn(helix, "a", "milk")
    before = await requests(session)

    undo = await session.rewind(first)
    assert await requests(session) == before[:2]
    await session.rewind(undo)
    assert await requests(session) == before

    await session.rewind(first)
    assert (await turn(helix, "a", "fail")).error
    assert await requests(session) == before[:2]
    await (await session.retry()).result()
    after = await requests(session)
    assert [(each.messages[-1].text, each.state["items"]) for each in after[2:]] == [
        ("fail", 1),
        ("Added fail.", 2),
    ]

    whole, half = await session.branch(), await session.branch(first)
    await session.delete()
    assert (await requests(whole), await requests(half)) == (after, before[:2])
    assert not any((await contents(helix.store, "s")).values())


async def test_a_reply_without_a_record_says_so_and_a_wrong_index_is_refused(serve):
    helix = await serve(shop())
    await helix.create_session("s", "a")
    with pytest.raises(HelixError, match="no reply of a model yet"):
        await helix.session("s").request()
    await helix.create_session("t", "a", messages=[Message.user("Hi"), Message.assistant("Hello")])
    await turn(helix, "a", session_id="t")
    session = helix.session("t")

    assert [(each.index, each.record) for each in await session.steps()] == [
        (1, "none"),
        (3, "request"),
    ]
    with pytest.raises(HelixError, match="was imported") as raised:
        await session.request(1)
    assert raised.value.code == "state_step_not_recorded"
    for index in (0, 4, -1, True, "3"):
        with pytest.raises(HelixError, match="is not a reply") as raised:
            await session.request(index)
        assert raised.value.code == "validation_error"


@pytest.mark.damages_store
@pytest.mark.parametrize("damage", [None, PromptRecord(text="Other words.")])
async def test_verify_finds_a_prompt_that_is_lost_or_changed(serve, damage):
    helix = await serve(shop())
    await turn(helix, "a")
    [step] = await helix.session("s").steps()

    key = RecordKind.PROMPT, step.instructions_id
    await helix.store.transactor.commit("s", lambda tx: tx.records.update({key: damage}))

    [violation] = await helix.store.verify_session("s")
    assert "missing or damaged" in violation.message
    with pytest.raises(HelixError, match="missing or damaged"):
        await helix.session("s").request()


@pytest.mark.full
async def test_very_long_instructions_go_to_the_bucket_and_a_step_s_files_to_a_branch(
    serve, bucket, monkeypatch
):
    def write(ctx: ToolContext) -> None:
        (ctx.workspace / "note").write_text("x")

    monkeypatch.setenv("HELIX_BLOBS", bucket.url)
    long, model = "\ud800é" * INLINE_PROMPT_CHARACTERS, ScriptedModel(call("write"), "Done.")
    helix = await serve(Agent("a", model=model, instructions=long, tools=[write], workspace=True))
    await turn(helix, "a")
    assert len(bucket.paths()) == 1

    branch = await helix.session("s").branch()
    await helix.session("s").delete()

    assert (await branch.request()).instructions == long
    record = await helix.store.transactor.load(branch.id)
    assert (await helix.store.history.rows(record))[-1].step.files == record.head.workspace
    await branch.delete()
    assert bucket.paths() == set()


@pytest.mark.coding
@each_program
async def test_a_coding_agent_s_steps_name_its_program(serve, provider, program):
    provider.script(Shell("true"), "Done.")
    helix = await serve(coder(program, provider.url))
    await turn(helix, "coder")
    session = helix.session("s")

    [run] = await session.runs()
    assert [(s.record, s.program, s.version, s.model) for s in await session.steps()] == [
        ("program", program, run.version, None)
    ] * 2
    with pytest.raises(HelixError, match="makes its own requests"):
        await session.request()


@pytest.mark.full
@pytest.mark.needs_temporal
async def test_the_how_to(services, tmp_path):
    assert (await run_howto("how-to/steps.md", tmp_path, as_variables(services))).splitlines() == [
        "The cart has 0 items. ['user']",
        "The cart has 1 items. ['user', 'assistant', 'tool']",
    ]
