"""Images and files stay whole through all that can happen to a session."""

from base64 import b64encode

import pytest

from helix_temporal import Agent, Attachment, HelixError, Message, tool
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.stores.queries import history
from helix_temporal.testing import ScriptedModel, call
from tests.support.samples import CHART, NOTES, PHOTO, REPORT
from tests.support.stores import needs_temporal, on
from tests.support.waiting import Gate, first_event


@tool
def plot() -> list[str | Attachment]:
    return ["Sales", CHART]


@tool(client=True)
def ask() -> str: ...


def files_in(messages):
    return [Attachment(a.data, a.media_type, a.name) for m in messages for a in m.attachments]


def name_files(request):
    return " ".join(file.name for file in files_in(request.messages)) or "none"


def agent(*first, name="a", **options):
    return Agent(name, model=ScriptedModel(*first, name_files), tools=[plot, ask], **options)


async def output(starting):
    return (await (await starting).result()).output


@needs_temporal
async def test_the_bytes_are_in_the_store_and_not_in_events_or_temporal(serve):
    helix = await serve(agent(call("plot")))
    scan = Attachment(b"%PDF-" + b"\xff\0" * 2**21, "application/pdf", "scan.pdf")

    run = await helix.execute("a", ["Read this", scan], session_id="s")

    assert (await run.result()).output == "scan.pdf chart.png"
    assert files_in(await helix.session("s").messages()) == [scan, CHART]
    [shown] = (await first_event(run, "message")).message.attachments
    assert (shown.name, shown.media_type, shown.size) == ("scan.pdf", scan.media_type, 2**22 + 5)
    told = "".join([event.model_dump_json() async for event in run.events()])
    assert len(told) < 10_000 and b64encode(CHART.data).decode() not in told
    recorded = await helix.temporal.get_workflow_handle(run.workflow_id).fetch_history()
    assert sum(event.ByteSize() for event in recorded.events) < 30_000


@on("sqlite")
async def test_a_key_that_is_used_again_must_come_with_the_same_file(serve):
    helix = await serve(agent())
    keyed = {"session_id": "s", "idempotency_key": "k"}
    other = Attachment(CHART.data, PHOTO.media_type, PHOTO.name)
    first = await helix.execute("a", ["Look", PHOTO], **keyed)
    await first.result()

    assert (await helix.execute("a", ["Look", PHOTO], **keyed)).id == first.id
    with pytest.raises(HelixError, match="for another message") as refusal:
        await helix.execute("a", ["Look", other], **keyed)
    assert refusal.value.code == "validation_error"

    session = helix.session("s")
    for key, file in (("e", PHOTO), ("f", other)):
        await output(session.edit(0, file, idempotency_key=key))
        assert files_in(await session.messages()) == [file]
    with pytest.raises(HelixError, match="for another message"):
        await session.edit(0, other, idempotency_key="e")


@on("sqlite")
async def test_queued_and_steering_messages_keep_their_files(serve):
    gate = Gate()
    helix = await serve(agent(gate.then(call("plot"))))
    first = await helix.execute("a", "go", session_id="s")
    await gate.reached()

    queued = await helix.execute("a", REPORT, session_id="s", if_busy="queue")
    await helix.execute("a", ["And this", PHOTO], session_id="s", if_busy="steer")
    gate.open()

    assert (await first.result()).output == "chart.png photo.png"
    assert (await queued.result()).output == "chart.png photo.png report.pdf"


@on("sqlite")
async def test_going_back_sends_the_same_file_or_its_replacement(serve):
    outages = [ProviderError("Down.", ErrorCode.PROVIDER_BAD_REQUEST)]

    def fail_once(request):
        if outages:
            raise outages.pop()
        return name_files(request)

    helix = await serve(agent(fail_once))
    session = helix.session("s")
    await output(helix.execute("a", PHOTO, session_id="s"))

    assert await output(session.retry()) == "photo.png"
    start = (await session.checkpoints())[0].id
    assert await output(session.resume(from_checkpoint=start)) == "photo.png"
    assert await output(session.edit(0, ["Rather", NOTES])) == "notes.md"
    await session.rewind(await session.rewind(start))
    assert files_in(await session.messages()) == [NOTES]


@pytest.mark.durable
@on("sqlite")
async def test_a_branch_keeps_its_files_and_staged_results_when_its_source_is_deleted(serve):
    helix = await serve(agent([call("plot"), call("ask")]))
    [waiting] = (await (await helix.execute("a", PHOTO, session_id="s")).result()).pending

    branch = await helix.session("s").branch()
    await helix.session("s").delete()
    answered = await branch.submit_tool_result(waiting.call_id, "yes")

    assert (await answered.run.result()).output == "photo.png chart.png"
    assert files_in(await branch.messages()) == [PHOTO, CHART]


@on("sqlite")
async def test_a_child_s_file_shows_in_its_parent_s_events_and_is_read_from_the_child(serve):
    child = agent(call("plot"), name="x")
    helix = await serve(agent(call("subagent__x", message="Plot"), subagents=[child]))

    ended = await first_event(await helix.execute("a", "go"), "tool_end", name="plot")

    [shown] = ended.result.attachments
    assert (shown.name, shown.data) == ("chart.png", None)
    assert await helix.store.transactor.whole(ended.session_id, shown) == CHART.as_part()


@on("sqlite")
async def test_files_count_against_the_history_cache(serve, monkeypatch):
    monkeypatch.setattr(history, "CACHE_BYTES", 50_000)
    helix = await serve(agent())
    store = helix.store

    async def is_cached(size):
        run = await helix.execute("a", Attachment(b"a" * size, "text/plain"))
        await run.result()
        record = await store.transactor.load(run.session_id)
        return (await store.history.load(record))[0] is (await store.history.load(record))[0]

    assert await is_cached(10_000)
    assert not await is_cached(60_000)


@on("sqlite")
async def test_messages_are_exported_as_json_and_imported_with_their_files(serve):
    helix = await serve(agent(call("plot")))
    await output(helix.execute("a", ["Look", PHOTO], session_id="s"))
    exported = [message.model_dump_json() for message in await helix.session("s").messages()]
    await helix.session("s").delete()

    messages = [Message.model_validate_json(each) for each in exported]
    await helix.store.create_session("copy", "a", messages=messages)

    assert await output(helix.execute("a", "Again", session_id="copy")) == "photo.png chart.png"
    assert files_in(await helix.session("copy").messages()) == [PHOTO, CHART]
