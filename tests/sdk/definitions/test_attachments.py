"""Making attachments, and what is refused."""

import pytest

from helix_temporal import Attachment, HelixError, InputLimits, Message
from helix_temporal.client.send import user_message
from helix_temporal.definitions.attachments import message_of, result_of
from helix_temporal.testing import call
from tests.support.samples import CHART, PHOTO, png


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("misnamed.jpg", png(), "image/png"),
        ("a.csv", b"a,b", "text/csv"),
        ("a.csv.gz", b"\x1f\x8b", "application/octet-stream"),
        ("Makefile", b"all:", "application/octet-stream"),
    ],
)
def test_a_file_s_type_comes_from_its_bytes_or_its_name(tmp_path, name, data, media_type):
    (tmp_path / name).write_bytes(data)
    assert Attachment.from_path(tmp_path / name) == Attachment(data, media_type, name)


def test_a_type_and_a_name_are_tidied():
    tidied = Attachment(bytearray(b"a"), "Text/Plain; charset=utf-8", "a\nb\ud800")
    assert tidied == Attachment(b"a", "text/plain", "a b\ufffd")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda _: Attachment("text", "text/plain"), "is bytes"),
        (lambda _: Attachment(b"", "text/plain"), "is empty"),
        (lambda _: Attachment(b"a", "png"), "needs a media type"),
        (lambda _: Attachment(b"a", "text/plain\nmore"), "needs a media type"),
        (lambda _: Attachment(b"a", "text/plain", "n" * 256), "at most 255"),
        (lambda folder: Attachment.from_path(folder / "missing"), "No such file"),
        (lambda folder: Attachment.from_path(folder), "not a regular file"),
        (lambda _: user_message([], InputLimits()), "needs content"),
        (lambda _: user_message(["a", b"b"], InputLimits()), "not a bytes"),
        (lambda _: result_of(call("t"), [PHOTO, 1], InputLimits()), "only strings"),
        (lambda _: result_of(call("t"), {"photo": PHOTO}, InputLimits()), "flat list"),
    ],
)
def test_bad_input_is_refused_with_the_reason(tmp_path, make, said):
    with pytest.raises(HelixError, match=said) as refusal:
        make(tmp_path)
    assert refusal.value.code == "validation_error"


def test_text_and_attachments_count_together_against_the_size_of_a_message():
    limits = InputLimits(message_bytes=len(PHOTO.data) + 2)
    assert user_message(["é", PHOTO], limits).attachments == (PHOTO.as_part(),)
    with pytest.raises(HelixError, match="message_bytes"):
        user_message(["é!", PHOTO], limits)
    with pytest.raises(HelixError, match="message_bytes"):
        result_of(call("t"), PHOTO, limits)


def test_a_result_s_text_keeps_each_attachment_beside_its_caption():
    result = result_of(call("t"), ["Before", PHOTO, "After", CHART], InputLimits())
    photo, chart = Message.tool(result).attachments
    assert result.text.splitlines() == ["Before", photo.label, "After", chart.label]
    assert Message.tool(result).result == result


def test_a_message_with_attachments_survives_json():
    message = message_of(["Look", PHOTO])
    assert Message.model_validate_json(message.model_dump_json()) == message
