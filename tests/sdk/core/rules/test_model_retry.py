"""When a run asks its model again, with no store and a clock that the test moves."""

from dataclasses import replace
from datetime import timedelta

import pytest

from helix_temporal import ErrorCode, HelixError, Limits, RunSupersededError
from helix_temporal.core.errors import ProviderError
from helix_temporal.core.rules.model_request import Attempt
from helix_temporal.core.rules.model_retry import Sleep, record_failure, release_attempt
from helix_temporal.core.rules.recovery import work_under_way
from helix_temporal.core.rules.run_start import move_run
from tests.sdk.core.rules.test_model_step import Run
from tests.support.offline import NOW, ROUTE

ELSEWHERE = ROUTE.model_copy(update={"task_queue": "new"})


class Outage(Run):
    def __init__(self, limits=None, **settings):
        super().__init__(limits=limits)
        self.policy = replace(self.policy, **{"model_attempts": None} | settings)

    @property
    def elapsed(self):
        return (self.now - NOW).total_seconds()

    def fail(self, attempt=None, retry_after=None):
        attempt = attempt or self.begin()
        code = ErrorCode.PROVIDER_OVERLOADED
        error = ProviderError("Busy.", code, retryable=True, retry_after=retry_after)
        return self.apply(record_failure, self.session.fence, attempt.number, error, self.policy, 1)

    def fail_to_the_end(self, retry_after=None):
        """Do as an engine does while every request fails. Gives the time of each."""
        times = []
        while begun := self.begin():
            if isinstance(begun, Attempt):
                times.append(self.elapsed)
                begun = self.fail(begun, retry_after)
            if begun and not self.policy.skips_backoff:
                self.now += timedelta(seconds=begun.seconds)
        return times


@pytest.mark.parametrize(("retry_after", "first"), [(None, [0.5, 1.5, 3.5]), (1, [1, 2, 4])])
def test_the_wait_grows_whatever_the_provider_says_and_ends_after_an_hour(retry_after, first):
    run = Outage()

    times = run.fail_to_the_end(retry_after)

    assert (times[1:4], times[-2] - times[-3], times[-1]) == (first, 60, 3600)
    assert (run.session.error.code, run.session.error.retryable) == ("provider_overloaded", True)
    assert run.session.backoff is None


@pytest.mark.parametrize(
    ("retry_after", "times"), [(1500, [0, 1500, 3000, 3600]), (float("inf"), [0, 3600])]
)
def test_a_longer_retry_after_is_honoured_within_the_bound(retry_after, times):
    assert Outage().fail_to_the_end(retry_after) == times


def test_a_number_of_attempts_replaces_the_hour_but_not_a_timeout_that_is_set():
    assert len(Outage(model_attempts=100).fail_to_the_end()) == 100
    assert Outage(model_attempts=100, retry_timeout=2).fail_to_the_end() == [0, 0.5, 1.5, 2]
    assert Outage(model_attempts=2, retry_timeout=100).fail_to_the_end() == [0, 0.5]


def test_waits_that_are_skipped_count_towards_the_timeout():
    assert Outage(retry_timeout=2, skips_backoff=True).fail_to_the_end() == [0] * 4


def test_a_limit_on_time_ends_the_wait():
    run = Outage(Limits(time=100))

    assert (run.fail_to_the_end(retry_after=3000), run.elapsed) == ([0], 100)
    assert run.session.error.code == "framework_usage_limit"


def test_a_failure_ends_its_request_and_says_why_and_until_when():
    run = Outage()

    run.fail(retry_after=20)

    reset, backoff = run.events[-2:]
    assert (reset.type, backoff.error.code) == ("step_reset", "provider_overloaded")
    assert backoff.retry_at == run.session.backoff.retry_at == NOW + timedelta(seconds=20)
    assert backoff.gives_up_at == NOW + timedelta(hours=1)
    assert work_under_way(run.session) == 0


@pytest.mark.parametrize(("retry_after", "due_in"), [(1, 6), (3000, 30)])
def test_a_waiting_run_is_due_after_its_retry_or_in_half_a_minute(retry_after, due_in):
    run = Outage()

    run.fail(retry_after=retry_after)

    assert run.session.due_at == NOW + timedelta(seconds=due_in)


def test_a_superseded_request_s_failure_changes_nothing():
    run = Outage(model_attempts=2)
    old, _ = run.begin(), run.begin()

    with pytest.raises(RunSupersededError):
        run.fail(old)


def test_crashes_are_counted_apart_from_failures_and_graceful_stops():
    run = Outage(skips_backoff=True)
    for _ in range(10):
        run.begin()
        run.fail()
    for _ in range(10):
        run.apply(release_attempt, run.session.fence, run.begin().number)

    for _ in range(8):
        assert isinstance(run.begin(), Attempt)
    with pytest.raises(HelixError, match="stopped during the last of 8"):
        run.begin()


def test_a_number_of_attempts_counts_crashes_too():
    run = Outage(model_attempts=10)
    for _ in range(9):
        run.begin()

    assert run.fail() is None
    assert run.session.status == "failed"


def test_a_reply_starts_the_backoff_afresh():
    run = Outage()
    run.fail()
    run.now += timedelta(hours=2)
    run.whole_step()

    assert run.fail().seconds == 0.5
    assert run.session.backoff.gives_up_at == run.now + timedelta(hours=1)


@pytest.mark.parametrize(("route", "begun"), [(ROUTE, Sleep), (ELSEWHERE, Attempt)])
def test_a_new_workflow_keeps_to_the_wait_unless_it_has_other_code(route, begun):
    run = Outage()
    run.fail(retry_after=3000)

    run.apply(move_run, run.session.fence, route)

    assert isinstance(run.begin(), begun)


def test_a_worker_with_fewer_attempts_ends_the_run_with_the_provider_s_error():
    run = Outage(skips_backoff=True)
    run.fail()
    run.policy = replace(run.policy, model_attempts=1)

    with pytest.raises(ProviderError, match="Busy"):
        run.begin()
