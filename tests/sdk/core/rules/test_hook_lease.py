"""How crashes are counted against a hook's event, and how it is set aside and resent."""

from datetime import timedelta

import pytest

from helix_temporal import HelixError
from helix_temporal.core.rules.hook_lease import (
    MAX_CRASHES,
    advance_backlog,
    count_crash,
    dead_letters,
    discard,
    release_backlog,
    resend,
    set_aside,
    take_backlog,
)
from helix_temporal.core.session.events import RunResumed, RunStarted, StepReset
from tests.support.offline import Offline

HOOKS = ("on_start", "on_resume")
OVER, LONG = timedelta(), timedelta(minutes=1)


@pytest.fixture
def world():
    world = Offline()
    world.apply(lambda tx: tx.update(inherited_hooks=HOOKS))
    for event in (RunStarted(agent="a"), StepReset(attempt=1), RunResumed(agent="a")):
        world.apply(lambda tx, event=event: tx.emit(event))
    return world


def crash(world, times=1):
    for _ in range(times):
        assert world.apply(set_aside, HOOKS) is None
        world.apply(take_backlog, "worker", OVER, MAX_CRASHES)
        assert world.apply(count_crash, HOOKS)


def kill_first(world):
    crash(world, MAX_CRASHES)
    return world.apply(set_aside, HOOKS)


def test_only_a_lease_that_runs_out_counts(world):
    world.apply(take_backlog, "worker", LONG)
    assert world.apply(count_crash, HOOKS) is None
    world.apply(release_backlog, "worker")
    assert world.apply(count_crash, HOOKS) is None

    crash(world)

    assert world.session.backlog.crashes == 1


def test_an_activity_takes_no_event_that_may_have_crashed_a_worker(world):
    world.apply(take_backlog, "dead", OVER)
    world.apply(take_backlog, "activity", LONG)
    assert world.session.backlog.holder == "dead"

    world.apply(count_crash, HOOKS)
    world.apply(take_backlog, "activity", LONG)

    assert world.session.backlog.holder is None


def test_the_event_that_is_set_aside_is_the_one_that_crashed_not_the_first_of_its_batch(world):
    crash(world)
    world.apply(advance_backlog, range(1))
    crash(world, MAX_CRASHES - 1)

    letter = world.apply(set_aside, HOOKS)

    assert (letter.position, letter.hook, world.session.backlog) == (2, "on_resume", None)


def test_a_holder_that_was_only_slow_still_has_its_delivery_counted(world):
    crash(world, MAX_CRASHES)

    world.apply(advance_backlog, range(3))

    assert (world.apply(set_aside, HOOKS), world.session.backlog) == (None, None)


def test_nothing_is_set_aside_for_a_hook_that_the_agent_no_longer_has(world):
    crash(world, MAX_CRASHES)

    assert (world.apply(set_aside, ()), world.session.backlog) == (None, None)


def test_a_resent_letter_goes_first_and_is_kept_until_it_is_delivered(world):
    letter = kill_first(world)
    assert world.session.backlog.next_positions(3) == range(1, 3)

    assert world.apply(resend, None) == world.apply(resend, 0) == [letter]
    assert world.session.backlog.next_positions(3) == range(1)
    assert world.apply(dead_letters) == [letter]

    world.apply(advance_backlog, range(1))
    assert (world.apply(dead_letters), world.session.backlog.position) == ([], 1)


def test_a_resent_letter_that_still_crashes_is_set_aside_again(world):
    letter = kill_first(world)
    world.apply(advance_backlog, range(1, 3))
    world.apply(resend, None)

    assert kill_first(world) == letter
    assert (world.apply(dead_letters), world.session.backlog) == ([letter], None)


def test_a_discarded_letter_is_not_delivered_even_if_it_was_resent(world):
    kill_first(world)
    world.apply(resend, None)
    with pytest.raises(HelixError, match="no dead letter at position 2"):
        world.apply(discard, 2)

    world.apply(discard, 0)

    assert (world.apply(dead_letters), world.session.backlog.next_positions(3)) == ([], range(1, 3))
