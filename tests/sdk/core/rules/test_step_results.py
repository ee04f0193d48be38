"""Whatever a reply holds and whatever happens next, each of its calls gets exactly one result."""

from collections import Counter

from hypothesis import given, settings, strategies as st

from helix_temporal.core.errors import HelixError
from helix_temporal.core.messages import CallError, Message, Output, ToolCallPart, Usage
from helix_temporal.core.rules import (
    answers,
    inbox,
    model_reply,
    model_request,
    run_end,
    tool_calls,
    waits,
)
from helix_temporal.core.rules.answers import Submission
from helix_temporal.core.rules.append_messages import check_conversation
from helix_temporal.core.rules.model_reply import CallPlan, FinishOptions, Reply
from helix_temporal.core.rules.step_advance import advance_step
from helix_temporal.core.session.head import Wait
from tests.support.offline import ROUTE, Offline

WAITS = {"client": "client", "approval": "approval", "approved_submit": "approval"}
NAMES = ["plain", "unknown", "submit", "__finish__", *WAITS]


def validate(call):
    if call.name == "unknown" or call.text == "bad":
        return call.error(CallError.INVALID_ARGUMENTS, "no")
    if call.name == "__finish__":
        return CallPlan(output=Output.holding({}))
    return CallPlan(wait=Wait(kind=WAITS[call.name], timeout=1) if call.name in WAITS else None)


def say(world, key):
    world.apply(inbox.start_turn, inbox.Turn("app", "a", Message.user("go"), key), ROUTE)


def advance(world, draw, ran):
    """One thing that may happen to an open step."""
    head, fence, is_live = world.session.head, world.session.fence, world.session.is_executing
    moves = ["interfere"] + ["answer"] * 4 * bool(head.waiting) + ["work"] * 6 * is_live
    match draw(st.sampled_from(moves)):
        case "work" if head.runnable:
            call = draw(st.sampled_from(head.runnable))
            if world.apply(
                tool_calls.start_call,
                fence,
                call.id,
                tool_calls.CallAttempt(nonce := f"{len(ran)}"),
            ):
                ran.append(call.id)
                outcomes = [call.part.answer("ok"), call.part.error(CallError.TOOL_ERROR, "no")]
                if result := draw(st.sampled_from([*outcomes, None])):
                    world.apply(tool_calls.finish_call, fence, nonce, result, None)
        case "work":
            world.apply(advance_step)
        case "answer":
            call = draw(st.sampled_from(head.waiting))
            if draw(st.booleans()):
                world.apply(waits.expire, [call.wait.opening])
            if draw(st.booleans()):
                error = draw(st.sampled_from([None, "no"]))
                world.apply(answers.answer, call.id, Submission(call.wait.kind, error=error))
        case _ if is_live:
            world.apply(run_end.fail_run, fence, HelixError("lost").failure)
        case _:
            say(world, "redirect")


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(["{}"] * 5 + ["bad"])), max_size=6),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.data(),
)
def test_any_step_leaves_every_call_with_exactly_one_result(made, flags, data):
    has_output, siblings_first, is_forced = flags
    made = [("unknown" if n == "__finish__" and not has_output else n, text) for n, text in made]
    parts = [ToolCallPart(call_id=f"c{i}", name=n, text=text) for i, (n, text) in enumerate(made)]
    options = FinishOptions(has_output, {"submit", "approved_submit"}, siblings_first)
    world, ran = Offline(), []
    say(world, "first")

    prose = [Message.assistant("hm")] if has_output and is_forced else []
    for step, reply in enumerate([*prose, Message(role="assistant", parts=tuple(parts))]):
        fence = world.session.fence
        attempt = world.apply(model_request.begin_attempt, fence, step, None)
        decisions = dict(enumerate(map(validate, reply.calls)))
        world.apply(
            model_reply.store_reply, fence, attempt, Reply(reply, Usage(), decisions, options)
        )
    while world.session.head.step:
        advance(world, data.draw, ran)

    check_conversation(world.messages)
    once = Counter(part.call_id for part in parts)
    assert Counter(m.result.call_id for m in world.messages if m.result) == once
    for kind in ("tool_start", "tool_end"):
        assert Counter(event.call_id for event in world.events if event.type == kind) == once
    unrun = {m.result.call_id for m in world.messages if m.result and m.result.reason}
    assert len(set(ran)) == len(ran)
    assert not unrun & set(ran)
