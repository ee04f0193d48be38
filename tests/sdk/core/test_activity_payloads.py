"""A payload is read as it was written, or refused with a code."""

import json

import pytest

from helix_temporal.core.activity_payloads import PROTOCOL, PendingToolCall, StepInput, StepResult
from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import Message, ToolCallPart
from helix_temporal.core.session.head import Placement
from helix_temporal.core.session.records import Fence, RunStatus

STEP = StepInput(fence=Fence(session_id="s", run_id="r"), step=3)


def carried(payload):
    return type(payload).from_wire(json.loads(json.dumps(payload.to_wire())))


@pytest.mark.parametrize("text", ["plain", "a\x00b", "\ud800", "\U0001f600"], ids=ascii)
def test_any_string_survives_the_trip_through_json(text):
    call = ToolCallPart(call_id=text, name=text, text=text, provider={"id": text})
    step = StepInput(fence=Fence(session_id=text, run_id="r"), step=0)
    result = StepResult(
        new_messages=(Message(role="assistant", parts=(call,)),),
        base_message_count=1,
        calls=(PendingToolCall(call_id=text, name=text, placement=Placement(local=True)),),
        next_step=1,
        status=RunStatus.RUNNING,
    )

    assert (carried(step), carried(result)) == (step, result)


def test_a_field_that_a_later_release_adds_is_ignored():
    assert StepInput.from_wire({**STEP.to_wire(), "later": 1}) == STEP


@pytest.mark.parametrize(
    "wire",
    [
        None,
        [],
        {},
        {**STEP.to_wire(), "protocol": PROTOCOL + 1},
        {**STEP.to_wire(), "step": "third"},
        {"protocol": PROTOCOL},
    ],
)
def test_a_payload_that_cannot_be_read_is_refused_for_good(wire):
    with pytest.raises(HelixError, match="StepInput") as caught:
        StepInput.from_wire(wire)

    assert (caught.value.code, caught.value.retryable) == ("framework_payload_version", False)
