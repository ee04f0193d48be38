"""A retry of a call or a delivery keeps its idempotency key, whichever release began it."""

import pytest

from helix_temporal.core.ids import derive, short_hash
from helix_temporal.core.messages import Message, ToolCallPart
from helix_temporal.core.policy import AgentPolicy, Policy
from helix_temporal.core.rules.model_reply import CallPlan, Reply, store_reply
from helix_temporal.core.rules.model_request import begin_attempt
from helix_temporal.core.rules.run_start import begin_turn
from helix_temporal.core.rules.tool_calls import CallAttempt, begin_call, start_call
from helix_temporal.core.serialization import decode, replace
from helix_temporal.core.session.events import StoredEvent
from helix_temporal.core.session.head import Placement
from tests.support.offline import ROUTE, Offline

POLICY = Policy({"a": AgentPolicy(max_steps=5)}, 1, {})
FIRST_RELEASE_KEY = short_hash("000000000000:c", 32)


@pytest.fixture
def offline():
    offline = Offline()
    offline.apply(begin_turn, Message.user("go"), ROUTE)
    fence = offline.session.fence
    message = Message(role="assistant", parts=(ToolCallPart(call_id="c", name="t", text="{}"),))
    reply = Reply(message, decisions={0: CallPlan(Placement(idempotent=True))})
    offline.apply(store_reply, fence, offline.apply(begin_attempt, fence, 0, None), reply)
    return offline


def key(offline, nonce):
    fence = offline.session.fence
    return offline.apply(begin_call, fence, "c", CallAttempt(nonce), POLICY).idempotency_key


def as_the_first_release_writes_it(tx):
    tx.update_head(step=replace(tx.head.step, stamp=None))


def test_a_retry_keeps_its_key_after_the_first_release_has_written_the_session(offline):
    first = key(offline, "1")
    offline.apply(as_the_first_release_writes_it)

    assert key(offline, "2") == first != FIRST_RELEASE_KEY


def test_a_call_that_the_first_release_started_keeps_the_key_that_it_had_there(offline):
    offline.apply(start_call, offline.session.fence, "c", CallAttempt("1"))

    assert key(offline, "2") == key(offline, "3") == FIRST_RELEASE_KEY


def test_a_call_that_the_first_release_stored_gets_the_key_that_it_would_have_had(offline):
    offline.apply(as_the_first_release_writes_it)

    assert key(offline, "1") == key(offline, "2") == FIRST_RELEASE_KEY


def test_an_event_that_the_first_release_stored_keeps_its_hook_key(offline):
    stored = decode(StoredEvent, b'{"event": {"type": "run_started", "agent": "a"}}')

    assert derive(offline.session, "hook:e3", stored.stamp) == short_hash(
        "000000000000:hook:e3", 32
    )
