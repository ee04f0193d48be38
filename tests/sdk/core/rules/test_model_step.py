"""The rules before and after a model request, with no store and no event loop."""

from dataclasses import replace
from datetime import timedelta

import pytest

from helix_temporal import HelixError, Limits, Message, Usage
from helix_temporal.core.activity_payloads import StepInput
from helix_temporal.core.messages import CallError, Output, ToolCallPart
from helix_temporal.core.policy import AgentPolicy, Policy
from helix_temporal.core.rules import inbox, run_stop, tool_calls
from helix_temporal.core.rules.model_reply import (
    CallPlan,
    DecisionsRequiredError,
    FinishOptions,
    Reply,
    accept_reply,
)
from helix_temporal.core.rules.model_request import Attempt, Review, ReviewRequest, begin_step
from helix_temporal.core.rules.model_retry import MOST_CRASHES
from helix_temporal.core.rules.step_outcome import eager_call_ids, step_outcome
from helix_temporal.core.session.head import Placement, Wait
from helix_temporal.core.transaction.commit import StateChange
from tests.support.offline import ROUTE, Offline


class Run(Offline):
    """A session with a live run, of an agent with these options."""

    def __init__(self, route=ROUTE, **options):
        super().__init__()
        self.policy = Policy({"a": AgentPolicy(**{"max_steps": 9} | options)}, model_attempts=2)
        self.apply(inbox.start_turn, inbox.Turn("app", "a", Message.user("go"), "key"), route)

    def step(self, **fields):
        return StepInput(**{"fence": self.session.fence, "step": self.session.run.steps} | fields)

    def begin(self, review=None, **fields):
        return self.apply(begin_step, self.step(**fields), self.policy, review or Review())

    def reply(self, *names, decisions=None, **fields):
        parts = [ToolCallPart(call_id=name, name=name, text="{}") for name in names]
        message = Message(role="assistant", parts=(*Message.assistant("so").parts, *parts))
        decisions = {n: CallPlan() for n in range(len(names))} if decisions is None else decisions
        reply = Reply(message, decisions=decisions, **fields)
        self.apply(accept_reply, self.session.fence, self.session.streaming, reply, self.policy)

    def finish(self, name):
        call = self.apply(
            tool_calls.start_call, self.session.fence, name, tool_calls.CallAttempt("nonce")
        )
        self.apply(tool_calls.finish_call, self.session.fence, "nonce", call.part.answer(1), None)

    def whole_step(self, name="look"):
        assert isinstance(self.begin(), Attempt)
        self.reply(name)
        self.finish(name)
        return self

    @property
    def errors(self):
        return {m.result.call_id: m.result.error_code for m in self.messages if m.result}


def test_attempts_are_numbered_until_they_are_used_up():
    run = Run()

    assert [run.begin().number, run.begin().number] == [1, 2]
    with pytest.raises(HelixError, match="last of 2 requests"):
        run.begin()


@pytest.mark.parametrize("fields", [{"step": 3}, {"task_queue": "elsewhere"}])
def test_a_workflow_that_is_out_of_date_begins_nothing(fields):
    run = Run()

    assert run.begin(**fields) is None
    assert run.session.streaming is None


def test_a_migrating_run_moves_before_its_request():
    run, successor = Run(), ROUTE.model_copy(update={"task_queue": "new"})
    run.policy = replace(run.policy, successors={"a": successor})

    assert run.begin(task_queue="q") is None
    assert run.apply(step_outcome, run.step(task_queue="q")).moves_to == successor


def test_max_steps_fails_the_run_or_forces_an_output():
    plain, typed = Run(max_steps=1).whole_step(), Run(max_steps=1, has_output=True).whole_step()

    assert plain.begin() is None
    assert plain.apply(step_outcome, plain.step()).code == "framework_max_steps"
    assert typed.begin().session.head.turn.forced == 0


def test_the_state_is_reviewed_before_a_run_s_first_request():
    run = Run(has_state=True)

    request = run.begin()
    assert (request.checks_state, run.session.streaming) == (True, None)
    assert isinstance(run.begin(Review(request, StateChange.between({}, {"n": 1}))), Attempt)
    assert run.session.head.state


@pytest.mark.parametrize(("text", "status"), [("so", "completed"), (None, "active")])
def test_stop_when_s_answer_decides_whether_the_turn_goes_on(text, status):
    run = Run(has_stop_when=True).whole_step()

    run.begin(Review(run.begin(), final_text=text))

    assert run.session.status == status


def test_a_review_that_follows_its_step_at_once_writes_nothing():
    run = Run(has_stop_when=True).whole_step()

    def begin(tx):
        return begin_step(tx, run.step(), run.policy, Review()), tx.is_empty

    request, is_empty = run.apply(begin)

    assert request.asks_stop_when
    assert is_empty


@pytest.mark.parametrize("options", [{"has_stop_when": True}, {"has_state": True}])
def test_reviews_that_never_return_fail_the_run_and_one_that_does_resets_the_count(options):
    run = Run(**options) if "has_state" in options else Run(**options).whole_step()

    def lose_reviews():
        run.now += timedelta(minutes=1)
        return [run.begin() for _ in range(MOST_CRASHES)][-1]

    assert isinstance(run.begin(Review(lose_reviews())), Attempt)
    lose_reviews()

    with pytest.raises(HelixError, match="stopped 8 times in the stop_when"):
        run.begin()


def test_an_answer_about_an_older_history_is_asked_for_again():
    run = Run(has_stop_when=True).whole_step()
    old = run.begin()
    run.begin(Review(old))
    run.reply("more")
    run.finish("more")

    assert isinstance(run.begin(Review(old, final_text="so")), ReviewRequest)


def test_a_steering_message_overrides_an_answer_of_stop_when():
    run = Run(has_stop_when=True).whole_step()
    review = Review(run.begin(), final_text="so")
    steer = inbox.Turn("app", "a", Message.user("wait"), "other", if_busy="steer")
    run.apply(inbox.start_turn, steer, ROUTE)

    assert isinstance(run.begin(review), Attempt)


def test_a_call_that_was_left_out_of_the_plan_is_not_executed():
    run = Run()
    run.begin()
    run.reply("kept", "dropped")
    run.finish("kept")

    assert isinstance(run.begin(skipped=("dropped",)), Attempt)
    assert run.errors == {"kept": None, "dropped": "not_executed"}


def test_an_unusable_reply_fails_the_run_and_its_tokens_count():
    run = Run()
    run.begin()

    run.reply("look", usage=Usage(input_tokens=7), failure=HelixError("Cut off.").failure)

    assert (run.session.error.message, run.session.usage.input_tokens) == ("Cut off.", 7)
    assert len(run.messages) == 1


def test_a_reply_past_the_limit_on_calls_needs_no_decision_and_runs_nothing():
    run = Run(limits=Limits(tool_calls=1))
    run.begin()

    run.reply("one", "two", decisions={})

    assert run.session.error.code == "framework_usage_limit"
    assert run.errors == {"one": "not_executed", "two": "not_executed"}


def test_decisions_are_asked_for_only_the_calls_that_would_go_on():
    run = Run()
    run.begin()
    finishing = FinishOptions(finish_tools={"submit", "loser"})

    with pytest.raises(DecisionsRequiredError) as required:
        run.reply("look", "submit", "loser", decisions={0: CallPlan()}, finishing=finishing)

    assert {n: call.name for n, call in required.value.calls.items()} == {1: "submit"}
    assert len(run.messages) == 1


def test_an_error_follows_its_call_to_a_new_id():
    run = Run().whole_step("look")
    run.begin()
    error = ToolCallPart(call_id="look", name="look", text="").error(CallError.UNKNOWN_TOOL, "No.")

    run.reply("look", decisions={0: error})

    new_id = run.messages[-2].calls[0].call_id
    assert run.errors == {"look": None, new_id: "unknown_tool"}


def test_the_outcome_has_the_calls_that_are_left_for_workers():
    run = Run(has_output=True)
    step, waits = run.step(), CallPlan(wait=Wait(kind="client"))
    run.begin()
    assert run.apply(step_outcome, step) is None

    decisions = {0: CallPlan(), 1: waits, 2: CallPlan(output=Output.holding({}))}
    run.reply("look", "ask", "__finish__", decisions=decisions, finishing=FinishOptions(True))

    outcome = run.apply(step_outcome, step)
    assert ([c.name for c in outcome.calls], outcome.finish_call_id) == (["look"], "__finish__")
    run.apply(run_stop.interrupt)
    outcome = run.apply(step_outcome, step)
    assert (outcome.calls, outcome.status, len(outcome.new_messages)) == ((), "interrupted", 1)


@pytest.mark.parametrize(
    ("route", "eager"),
    [({"local": True}, ["a", "b"]), ({}, []), ({"local": True, "workflow": "Own"}, [])],
)
def test_a_local_step_starts_the_first_call_of_each_lane(route, eager):
    run = Run(ROUTE.model_copy(update=route))
    step, serial = run.step(), CallPlan(Placement(local=True, serial=True))
    run.begin()
    run.reply("a", "b", "c", decisions={0: CallPlan(Placement(local=True)), 1: serial, 2: serial})

    assert run.apply(eager_call_ids, run.apply(step_outcome, step), ()) == eager


@pytest.mark.parametrize(
    ("route", "placement", "quick", "eager"),
    [
        ({}, Placement(serial=True), {"a", "b"}, ["a"]),
        ({}, Placement(serial=True), {"a"}, []),
        ({}, Placement(), {"a", "b"}, []),
        ({}, Placement(serial=True, task_queue="gpu"), {"a", "b"}, []),
        ({"workflow": "Own"}, Placement(serial=True), {"a", "b"}, []),
    ],
)
def test_any_other_step_starts_a_single_lane_of_quick_tools(route, placement, quick, eager):
    run = Run(ROUTE.model_copy(update=route))
    step, plan = run.step(), CallPlan(placement)
    run.begin()
    run.reply("a", "b", decisions={0: plan, 1: plan})

    assert run.apply(eager_call_ids, run.apply(step_outcome, step), quick) == eager
