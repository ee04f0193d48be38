"""A client's command is applied once, and only if its run could go on."""

import pytest

from helix_temporal import HelixError, Message
from helix_temporal.core.deployment import AgentManifest, Manifest
from helix_temporal.core.rules import inbox, rewind, run_stop
from helix_temporal.core.rules.commands import Command, apply_command
from helix_temporal.core.transaction.commit import StateChange
from tests.support.offline import ROUTE, Offline


@pytest.fixture
def world():
    world, state = Offline(), StateChange.between({}, {"n": 1})
    world.apply(inbox.start_turn, inbox.Turn("app", "a", Message.user("go"), "first", state), ROUTE)
    world.apply(run_stop.interrupt)
    return world


def resume(world, key="k", violation=None, **fields):
    return world.apply(apply_command, Command(rewind.resume, key, **fields), lambda *_: violation)


def test_a_repeat_gives_the_same_run_and_starts_no_other(world):
    first = resume(world)
    world.apply(run_stop.interrupt)

    assert resume(world) == first
    assert (first.run_id, world.session.status) == (world.session.run.id, "interrupted")


@pytest.mark.parametrize("key", ["k", "first"])
def test_a_key_that_was_used_for_something_else_is_refused(world, key):
    resume(world, digest="one")

    with pytest.raises(HelixError, match=f"Idempotency key '{key}' was used"):
        resume(world, key, digest="two")


def test_a_command_that_the_first_release_filed_is_found(world):
    first = resume(world, "hashed")

    assert resume(world, "plain", digest="edit", format_1_key="hashed") == first


@pytest.mark.parametrize(
    ("agents", "code"),
    [
        ({}, "validation_unknown_agent"),
        ({"a": AgentManifest(tools=(), state_schema={"type": "null"})}, "state_schema_mismatch"),
    ],
)
def test_a_run_that_the_current_version_could_not_serve_is_refused(world, agents, code):
    world.manifest = "next", Manifest(agents=agents)

    with pytest.raises(HelixError) as refusal:
        resume(world, violation="not null")

    assert (refusal.value.code, world.session.status) == (code, "interrupted")
