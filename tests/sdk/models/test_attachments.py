"""What each provider gets for images and files."""

import pytest

from helix_temporal import Attachment, HelixError
from helix_temporal.core.input_limits import MIB, InputLimits
from helix_temporal.core.messages import Message, ToolCallPart
from helix_temporal.definitions.attachments import message_of, result_of
from tests.support.samples import CHART, NOTES, PHOTO, REPORT, png
from tests.support.wire import ANTHROPIC, CHAT, HttpError


def files_in(rows):
    return [file for row in rows for file in row.files]


def text_in(rows):
    return "\n".join(row.text for row in rows)


def sent(*attachments):
    return [(each.media_type, each.data) for each in attachments]


def step(*values):
    calls = [ToolCallPart(call_id=f"c{n}", name="look", text="{}") for n in range(len(values))]
    results = [result_of(c, value, InputLimits()) for c, value in zip(calls, values, strict=True)]
    reply = Message(role="assistant", parts=tuple(calls))
    return [Message.user("Look"), reply, *map(Message.tool, results)]


async def test_images_and_pdfs_go_as_files_and_text_files_as_text(send, model):
    rows = await send(model, message_of(["Compare", PHOTO, "with", REPORT, NOTES]))
    assert files_in(rows) == sent(PHOTO, REPORT)
    order = ["Compare", "photo.png", "with", "report.pdf", "notes.md", "Café at nine"]
    assert sorted(order, key=text_in(rows).index) == order


async def test_the_files_of_results_go_in_them_or_else_after_the_last(send, model):
    _, _, first, second, third, *after = await send(model, *step(["Sales", CHART], REPORT, NOTES))
    assert "Sales" in first.text and "Café at nine" in third.text
    if model.name == CHAT:
        assert [(row.role, row.files) for row in after] == [("user", sent(CHART, REPORT))]
    else:
        assert (first.files, second.files, after) == (sent(CHART), sent(REPORT), [])


async def test_what_no_provider_takes_is_named_to_the_model_and_in_the_log(send, model, caplog):
    refused = [
        Attachment(b"PK\x03\x04\0\xff", "application/zip", f"{model.name}.zip"),
        Attachment(b"\xff\0 no image", "image/png", "broken.png"),
        Attachment(png() + bytes(4 * MIB), "image/png", "heavy.png"),
        Attachment(png(1, 8001), "image/png", "tall.png"),
    ]
    rows = await send(model, *step(refused), message_of(refused))
    assert files_in(rows) == []
    for each in refused:
        assert text_in(rows).count(f"{each.as_part().label} is left out here") == 2
    assert caplog.text.count(f"{model.name}.zip") == 1


async def test_the_bytes_decide_and_not_the_stated_type(send):
    rows = await send(
        ANTHROPIC,
        message_of(
            [
                Attachment(png(), "image/jpeg"),
                Attachment(b"<svg/>", "image/svg+xml"),
                Attachment("größe".encode("utf-16"), "application/octet-stream"),
                Attachment("a,é".encode("latin-1"), "text/csv"),
            ]
        ),
    )
    assert files_in(rows) == [("image/png", png())]
    assert all(text in text_in(rows) for text in ("<svg/>", "größe", "a,\ufffd"))


async def test_a_long_text_file_is_cut_and_says_so(send):
    [row] = await send(CHAT, message_of(Attachment(b"a" + "é".encode() * MIB, "text/x-log", "log")))
    assert len(row.text.encode()) < MIB and "\ufffd" not in row.text
    assert "The end of [log: text/x-log" in row.text


async def test_no_file_is_left_out_for_the_number_of_others(send):
    rows = await send(CHAT, message_of(CHART), Message.assistant("Seen"), message_of([PHOTO] * 100))
    assert files_in(rows) == sent(CHART) + sent(PHOTO) * 100


@pytest.mark.parametrize(
    "refusal",
    [
        HttpError(413, "Request exceeds the maximum size"),
        HttpError(400, "Too much media: 0 document pages + 101 images > 100"),
    ],
)
async def test_more_files_than_a_provider_takes_are_an_overflow(wire, ask, refusal):
    wire.script(refusal)
    with pytest.raises(HelixError) as raised:
        await ask(ANTHROPIC, message_of(PHOTO))
    assert raised.value.code == "provider_context_overflow"
