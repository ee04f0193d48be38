"""Large parts leave a preview behind, and come back whole."""

from helix_temporal.core.input_limits import MIB, InputLimits
from helix_temporal.core.messages import Message, TextPart, ThinkingPart, ToolResultPart
from helix_temporal.core.serialization import encode
from helix_temporal.core.session import blob_refs

LARGE = "a\x00\ud800界" * 5000


def test_a_small_message_stays_as_it_is():
    blobs, message = {}, Message.user("x" * 4000)

    assert blob_refs.shrink(message, blobs) == message
    assert blobs == {}


def test_a_large_part_becomes_its_beginning_and_a_reference():
    blobs, part = {}, TextPart(text=LARGE, provider={"id": "1"})

    preview = blob_refs.shrink_part(part, blobs)

    assert (preview.text, preview.provider) == (LARGE[: blob_refs.PREVIEW_CHARACTERS], None)
    assert preview.ref.size == len(blobs[preview.ref.digest])
    assert blob_refs.shrink_part(preview, {}) == preview
    assert blob_refs.restore_part(preview, blobs) == part


def test_a_large_signature_makes_a_part_large():
    blobs = {}
    message = Message(role="assistant", parts=(ThinkingPart(text="", provider={"s": LARGE}),))

    small = blob_refs.shrink(message, blobs)

    assert len(encode(small)) < 500 and small.has_content
    assert blob_refs.restore(small, blobs) == message


def test_equal_results_of_different_calls_share_a_blob():
    blobs = {}
    results = [ToolResultPart.of(call_id, "tool", [LARGE]) for call_id in "ab"]

    small = [blob_refs.shrink_part(result, blobs) for result in results]

    assert len(blobs) == 1
    assert [blob_refs.restore_part(part, blobs) for part in small] == results


def test_the_most_parts_allowed_cannot_add_up_to_temporals_limit():
    blobs = {}
    parts = [TextPart(text=f"{n:4000}") for n in range(InputLimits().parts_per_message)]
    message = Message(role="assistant", parts=parts)

    small = blob_refs.shrink(message, blobs)

    assert len(encode(small)) < MIB / 2
    assert blob_refs.restore(small, blobs) == message
