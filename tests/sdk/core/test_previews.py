"""Large parts leave a preview behind, and come back whole."""

from helix_temporal.core import previews
from helix_temporal.core.data import encode
from helix_temporal.core.limits import MIB, InputLimits
from helix_temporal.core.messages import Message, TextPart, ThinkingPart, ToolResultPart

LARGE = "a\x00\ud800界" * 5000


def test_a_small_message_stays_as_it_is():
    blobs, message = {}, Message.user("x" * 4000)

    assert previews.shrink(message, blobs) == message
    assert blobs == {}


def test_a_large_part_becomes_its_beginning_and_a_reference():
    blobs, part = {}, TextPart(text=LARGE, provider={"id": "1"})

    preview = previews.shrink_part(part, blobs)

    assert (preview.text, preview.provider) == (LARGE[: previews.PREVIEW_CHARACTERS], None)
    assert preview.ref.size == len(blobs[preview.ref.digest])
    assert previews.shrink_part(preview, {}) == preview
    assert previews.restore_part(preview, blobs) == part


def test_a_large_signature_makes_a_part_large():
    blobs = {}
    message = Message(role="assistant", parts=(ThinkingPart(text="", provider={"s": LARGE}),))

    small = previews.shrink(message, blobs)

    assert len(encode(small)) < 500 and small.has_content
    assert previews.restore(small, blobs) == message


def test_equal_results_of_different_calls_share_a_blob():
    blobs = {}
    results = [ToolResultPart.of(call_id, "tool", [LARGE]) for call_id in "ab"]

    small = [previews.shrink_part(result, blobs) for result in results]

    assert len(blobs) == 1
    assert [previews.restore_part(part, blobs) for part in small] == results


def test_the_most_parts_allowed_cannot_add_up_to_temporals_limit():
    blobs = {}
    parts = [TextPart(text=f"{n:4000}") for n in range(InputLimits().parts_per_message)]
    message = Message(role="assistant", parts=parts)

    small = previews.shrink(message, blobs)

    assert len(encode(small)) < MIB / 2
    assert previews.restore(small, blobs) == message
