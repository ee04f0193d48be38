"""Who may run a call, and what becomes of a result that comes too late."""

import pytest

from helix_temporal.core.rules import late_answers, run_start, run_stop
from helix_temporal.core.rules.model_reply import CallPlan
from helix_temporal.core.rules.recovery import work_under_way
from helix_temporal.core.rules.tool_calls import CallAttempt, StartedCall, begin_call, release_call
from helix_temporal.core.session.head import Placement
from tests.sdk.core.rules.test_model_step import Run

FIRST, SECOND = CallAttempt("1", "one@q"), CallAttempt("2", "two@q")


def started(*others, **placement):
    run = Run()
    run.begin()
    plans = dict.fromkeys(range(len(others) + 1), CallPlan(Placement(**placement)))
    run.reply("pay", *others, decisions=plans)
    return run, begin(run, FIRST).part


def begin(run, attempt, dead=None):
    return run.apply(begin_call, run.session.fence, "pay", attempt, run.policy, dead)


def release(run, attempt, reached_body=True):
    fence = run.session.fence
    run.apply(lambda tx: release_call(tx, fence, "pay", attempt.nonce, reached_body=reached_body))


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_rival_takes_over_only_from_an_attempt_that_is_dead(idempotent):
    run, _ = started(idempotent=idempotent)

    assert begin(run, SECOND) == FIRST
    assert work_under_way(run.session) == 1
    assert isinstance(begin(run, SECOND, dead=FIRST), StartedCall) == idempotent
    assert run.errors == ({} if idempotent else {"pay": "outcome_unknown"})


def test_an_idempotent_call_that_is_released_keeps_its_attempts():
    run, _ = started(idempotent=True)
    attempt = FIRST

    for number in range(10):
        release(run, attempt)
        attempt = CallAttempt(f"again {number}", "w@q")
        assert begin(run, attempt).call.attempts == 1


@pytest.mark.parametrize("reached_body", [False, True])
def test_any_other_runs_again_only_if_its_body_was_never_reached(reached_body):
    run, _ = started()

    release(run, FIRST, reached_body)

    assert isinstance(begin(run, SECOND), StartedCall) != reached_body


def test_a_moved_run_does_not_wait_for_the_attempt_that_it_fenced_out():
    run, _ = started(idempotent=True)

    run.apply(run_start.move_run, run.session.fence, run.session.run.route)

    assert isinstance(begin(run, SECOND), StartedCall)


@pytest.mark.parametrize("others", [(), ("slow",)])
def test_a_result_after_an_unknown_outcome_is_told_once(others):
    run, call = started(*others)
    begin(run, SECOND, dead=FIRST)

    for _ in range(2):
        run.apply(late_answers.record_late_result, call.answer("paid"))
    for name in others:
        run.finish(name)
    run.apply(late_answers.deliver_late_answers)

    [notice] = [message.text for message in run.messages if message.hidden]
    assert "is now known" in notice and notice.endswith("paid")


def test_a_result_after_a_stop_is_kept_and_one_that_was_stored_is_not_told_again():
    (stopped, call), (finished, _) = started(), started()
    stopped.apply(run_stop.interrupt)
    release(finished, FIRST, reached_body=False)
    finished.finish("pay")

    for run in stopped, finished:
        run.apply(late_answers.record_late_result, call.answer("paid"))

    assert [len(run.apply(late_answers.late_answers)) for run in (stopped, finished)] == [1, 0]
