"""Where a run goes when the workers of its task queue are gone."""

from datetime import timedelta
from functools import partial

import pytest

from helix_temporal import Message
from helix_temporal.core.deployment import Deployment, Version
from helix_temporal.core.rules import inbox
from helix_temporal.core.rules.recovery import rescue, take_due
from helix_temporal.core.session.records import Route
from tests.support.offline import NOW, Offline


def version(name, agent="a", origin="app.py", **fields):
    route = Route(version=name, task_queue=name, origin=origin)
    return Version(name=name, routes={agent: route}, **{"named": True} | fields)


def running_on(old):
    world = Offline()
    world.apply(inbox.start_turn, inbox.Turn("app", "a", Message.user("go"), "k"), old.routes["a"])
    return world


def rescued(old, new, queue="old"):
    deployment = Deployment(app="app", current="new", versions=(old, new))
    return rescue(running_on(old).session, queue, deployment, new)


@pytest.mark.parametrize(
    ("old", "new", "moves"),
    [
        ({"stage": "draining"}, {}, True),
        ({"stage": "live"}, {}, False),
        ({"named": False}, {}, True),
        ({"named": False}, {"named": False}, True),
        ({"named": False}, {"named": False, "origin": "another.py"}, False),
    ],
)
def test_a_run_moves_from_a_version_that_is_on_its_way_out_or_was_edited(old, new, moves):
    new = version("new", **new)

    assert rescued(version("old", **old), new) == (new.routes["a"] if moves else None)


def test_a_run_whose_agent_is_gone_fails():
    failure = rescued(version("old", stage="draining"), version("new", agent="b"))

    assert failure.code == "validation_unknown_agent"


def test_a_migration_that_was_cut_short_is_finished():
    old = version("old")

    assert rescued(old, version("new"), queue="older") == old.routes["a"]


def test_only_one_reconciler_takes_a_session_and_only_when_it_is_due():
    world, take = running_on(version("old")), partial(take_due, serves_agent=True)
    assert world.apply(take) is None

    world.session = world.session.model_copy(update={"due_at": NOW - timedelta(seconds=1)})

    assert world.apply(take).id == "s"
    assert world.apply(take) is None
