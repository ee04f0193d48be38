"""Input at a limit passes, and input past it is refused by the limit's name."""

from functools import reduce

import pytest

from helix_temporal.core.errors import InvalidInputError, LimitExceededError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import Message, TextPart, ToolCallPart

LIMITS = InputLimits()
CALL = ToolCallPart(call_id="c", name="tool", text="")


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def reply(*parts):
    return Message(role="assistant", parts=parts)


OF_SIZE = {
    "queued_messages": InputLimits.check_queue,
    "id_bytes": lambda limits, n: limits.check_id("An id", "界" + "x" * (n - 3)),
    "message_bytes": lambda limits, n: limits.check_message(
        reply(TextPart(text="\ud800"), TextPart(text="x" * (n - 3)))
    ),
    "state_bytes": lambda limits, n: limits.check_state({"a": "x" * (n - len('{"a":""}'))}),
    "nesting": lambda limits, n: limits.check_state({"a": nested(n - 1)}),
    "calls_per_step": lambda limits, n: limits.check_message(reply(*[CALL] * n)),
    "parts_per_message": lambda limits, n: limits.check_message(reply(*[TextPart(text="x")] * n)),
}


@pytest.mark.parametrize("name", OF_SIZE)
def test_each_limit_is_exact_and_says_how_to_raise_it(name):
    limits = InputLimits(**{name: 20})
    OF_SIZE[name](limits, 20)

    with pytest.raises(LimitExceededError, match=f"21 > 20.*HELIX_LIMITS__{name.upper()}"):
        OF_SIZE[name](limits, 21)


@pytest.mark.parametrize("value", ["", None, 7, b"id"])
def test_an_id_is_a_string_with_something_in_it(value):
    with pytest.raises(InvalidInputError, match="non-empty string"):
        LIMITS.check_id("An id", value)


def test_whether_an_id_fits_is_counted_in_bytes():
    assert [LIMITS.fits_id("界" * n) for n in (0, 66, 67)] == [False, True, False]


def test_provider_data_counts_towards_a_messages_size_and_depth():
    with pytest.raises(LimitExceededError, match="message_bytes"):
        InputLimits(message_bytes=20).check_message(
            reply(TextPart(text="x", provider={"signature": "x" * 20}))
        )
    with pytest.raises(LimitExceededError, match="nesting"):
        LIMITS.check_message(reply(TextPart(text="x", provider={"a": nested(100)})))


def test_data_that_holds_itself_is_too_deep():
    loop = []
    loop += [loop, loop]

    with pytest.raises(LimitExceededError, match="nesting"):
        LIMITS.check_state({"loop": loop})


@pytest.mark.parametrize("state", [{"a": {1}}, {"a": b"x"}, {(1, 2): 3}])
def test_a_state_that_is_not_json_is_refused(state):
    with pytest.raises(InvalidInputError, match="must be JSON data"):
        LIMITS.check_state(state)


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_json_is_refused_without_overflowing_the_stack(depth):
    with pytest.raises(LimitExceededError, match="nesting"):
        LIMITS.parse_json("The input", "[" * depth + "]" * depth)


def test_json_is_parsed_or_said_to_be_invalid():
    assert LIMITS.parse_json("The input", '{"a": [1]}') == {"a": [1]}
    with pytest.raises(InvalidInputError, match="The input is not valid JSON"):
        LIMITS.parse_json("The input", '{"a": ')
