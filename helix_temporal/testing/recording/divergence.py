"""Explains how a request differs from the most similar one in a recording."""

import json
from collections.abc import Iterator

from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.transaction.json_patch import common_length
from helix_temporal.testing.recording.requests import RecordedRequest
from helix_temporal.testing.recording.tape import RECORD_AGAIN, Tape

BEFORE, AFTER = 60, 120
"""How many characters are quoted on either side of the first that differs."""


def divergence_error(actual: RecordedRequest, tape: Tape) -> ProviderError:
    """The error for a request that the tape has no response to."""
    nearest = max(tape.responses, key=lambda each: _similarity(each, actual), default=None)
    rows = [json.loads(message) for message in actual.messages]
    number = 1 + sum(row["role"] == "assistant" for row in rows)
    opening = rows[0].get("text", "") if rows else ""
    lines = [
        f"Request {number} of the conversation that begins {opening[:BEFORE]!r} is not in "
        f"{tape.path}. If the change is meant, {RECORD_AGAIN}.",
        *(_differences(nearest, actual) if nearest else ["The recording is empty."]),
    ]
    return ProviderError("\n".join(lines), ErrorCode.PROVIDER_REPLAY_DIVERGED, retryable=False)


def _similarity(recorded: RecordedRequest, actual: RecordedRequest) -> tuple[int, ...]:
    shared = recorded.shared_with(actual)
    first_difference = ["".join(each.messages[shared : shared + 1]) for each in (recorded, actual)]
    return (
        shared,
        recorded.messages == actual.messages,
        (recorded.instructions == actual.instructions) + (recorded.tools == actual.tools),
        common_length(*first_difference),
        -abs(len(recorded.messages) - len(actual.messages)),
    )


def _differences(recorded: RecordedRequest, actual: RecordedRequest) -> Iterator[str]:
    if recorded.messages != actual.messages:
        yield _in_messages(recorded, actual)
    if recorded.instructions != actual.instructions:
        both = (json.dumps(each.instructions, ensure_ascii=False) for each in (recorded, actual))
        yield _contrast("The instructions differ", *both)
    if recorded.force != actual.force:
        yield _contrast("The forced tool differs", recorded.force, actual.force)
    old, new = ({json.loads(t).get("name", ""): t for t in q.tools} for q in (recorded, actual))
    for name in sorted(old | new):
        if old.get(name) != new.get(name):
            yield _contrast(f"Tool {name!r} differs", old.get(name, ""), new.get(name, ""))


def _in_messages(recorded: RecordedRequest, actual: RecordedRequest) -> str:
    index = recorded.shared_with(actual)
    if index == len(recorded.messages) and index + 1 < len(actual.messages):
        more = actual.messages[index + 1]
        return _contrast(f"The recording ends before message {index + 2}", "", more)
    old, new = ("".join(each.messages[index : index + 1]) for each in (recorded, actual))
    row = json.loads(new or old)
    what = f"the result of {row['tool']}" if "tool" in row else row.get("role")
    return _contrast(f"Message {index + 1} ({what}) differs", old, new)


def _contrast(what: str, recorded: str, actual: str) -> str:
    at = common_length(recorded, actual)
    return f"{what}:\n  recorded: {_around(recorded, at)}\n  actual:   {_around(actual, at)}"


def _around(text: str, at: int) -> str:
    start, end = max(0, at - BEFORE), at + AFTER
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text)) or "(none)"
