"""The public planner functions, on plain messages."""

import pytest

from helix_temporal import (
    Message,
    build_finish_phase_rows,
    derive_finish_output,
    find_committed_finish,
    find_deferred_calls,
    is_not_executed_tool_result,
    plan_step_processing,
)
from helix_temporal.core.messages import NotExecuted, ToolCallPart


def reply(*names):
    parts = [ToolCallPart(call_id=f"{i}", name=n, text=f'{{"n":{i}}}') for i, n in enumerate(names)]
    return Message(role="assistant", parts=tuple(parts))


def ids(calls):
    return "".join(call.call_id for call in calls)


@pytest.mark.parametrize("message", [Message.assistant("hi"), reply("__finish__", "__finish__")])
def test_prose_and_a_lone_finish_are_terminal(message):
    plan = plan_step_processing(message)

    assert (plan.is_terminal, plan.status_update, plan.pending_tool_calls) == (
        True,
        "completed",
        (),
    )


def test_a_finish_beside_other_calls_is_carried_by_the_plan():
    message = reply("submit", "a", "__finish__", "subagent__x", "__finish__")

    plan = plan_step_processing(message, {"submit"})

    assert (plan.is_terminal, plan.status_update, plan.finish_tool_call) == (False, None, None)
    assert (ids(plan.pending_tool_calls), ids(plan.pending_sub_agent_calls)) == ("1", "3")
    finish = plan.finish
    assert (finish.call_id, finish.output, ids(finish.superseded_calls)) == ("2", {"n": 2}, "04")

    rows = build_finish_phase_rows(finish, [message.calls[1].answer("ok")])
    assert ids(row.result for row in rows) == "1042"
    assert [is_not_executed_tool_result(row) for row in rows] == [False, True, True, False]


def test_the_earlier_plan_supersedes_every_sibling():
    plan = plan_step_processing(reply("a", "__finish__"), siblings_first=False)

    assert (plan.is_terminal, ids(plan.finish.superseded_calls)) == (True, "0")


def test_the_first_finish_tool_comes_after_its_siblings():
    plan = plan_step_processing(reply("submit", "a", "submit"), {"submit"})

    assert (plan.is_terminal, plan.finish, plan.finish_tool_call.call_id) == (False, None, "0")
    assert ids(plan.pending_tool_calls) == "1"


def test_deferred_calls_are_those_without_a_result():
    message = reply("companion__listChildren", "ask", "__finish__", "submit")
    acknowledged = Message.tool(message.calls[2].answer("ok"))

    deferred = find_deferred_calls([message], {"submit"})

    assert (ids(deferred.companion), deferred.finish.call_id, deferred.finish_tool) == (
        "0",
        "2",
        None,
    )
    assert find_deferred_calls([message, acknowledged]).finish is None
    assert find_deferred_calls([reply("ask", "submit")], {"submit"}).finish_tool.call_id == "1"


def test_a_finish_is_committed_until_it_is_overtaken():
    message = reply("ask", "__finish__")
    overtaken = Message.tool(message.calls[1].not_executed(NotExecuted.UNPAIRED, "Too late."))

    assert find_committed_finish([message]).output == derive_finish_output(message.calls[1])
    assert find_committed_finish([message, overtaken]) is None
    assert find_committed_finish([message, Message.user("wait")]) is None
    assert find_committed_finish([]) is None
