"""Any mix of operations leaves a session as a simple reference model says it should be.

For a longer run of others: `HELIX_TEST_OPERATIONS=<sequences>:<seed> pytest -s --timeout 0`.
"""

import asyncio
import os
import time
import traceback
from collections import Counter
from contextlib import AsyncExitStack
from random import Random
from textwrap import indent

import pytest

from helix_temporal.core.session import bulk
from helix_workers import Timing
from helix_workers.testing import Clock, in_process
from tests.faults.reference.gates import Gates
from tests.faults.reference.player import PATIENCE, Player
from tests.faults.reference.scripts import parse, shrink
from tests.support.stores import in_full

SEQUENCES, _, SEED = os.environ.get("HELIX_TEST_OPERATIONS", "10:0").partition(":")
OPERATIONS_EACH = 60
MOST_SEQUENCES = 100
"""While something hasn't happened yet, more sequences are played than were asked for."""
PATIENCE_WHILE_SHRINKING = 0.5
SECONDS_TO_SHRINK = 150

MUST_HAPPEN = {
    *("execute", "if_busy=queue", "if_busy=steer", "if_busy=interrupt", "withdraw", "repeat"),
    *("say", "call", "stream", "fail", "overload", "overspend"),
    *("finish credit", "finish send", "finish refund", "break_tool"),
    *("answer", "approved", "denied", "already_completed", "unknown_tool_call"),
    *("time out", "replace a timeout", "late_answer_after_timeout"),
    *("interrupt", "cancel", "stale request in a later run", "stale tool in a later run"),
    *("resume", "resume_from", "retry", "edit", "rewind", "undo", "branch", "delete", "refused"),
    *("child: say", "child: call", "child: fail", "child: interrupt", "child: cancel"),
    *("answer for a child", "approved for a child", "child: drive when failed"),
    *("rewind with children", "undo with children", "branch with children"),
}

REGRESSIONS = {
    "a repeated message moved its live run, which asked the model again": """
        a execute
        a repeat
        a stream
        a say
    """,
    "a rewind to a child's suspension ended its call twice": """
        a execute
        a call delegate
        a/0 call refund
        a rewind
        a answer
        a/0 finish
        a/0 say
    """,
    "a child that a rewind brought back was left waiting": """
        a execute
        a call delegate
        a/0 call refund
        a cancel
        a resume_from 1 text
    """,
    "a failed child was retried": """
        a execute
        a call delegate
        a/0 overspend
        a/0 drive
    """,
    "the events of a branch with a companion led to another state than its own": """
        a execute
        a call spawn
        a branch
    """,
}


@pytest.fixture(params=["sqlite", *map(in_full, ("memory", "postgres", "redis"))])
def store(request):
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def play(store, monkeypatch):
    """Has a new player do something, and gives it with the error, if there was one.

    Hypothesis isn't async, so this turns a loop of its own.
    """
    monkeypatch.setattr("helix_activities.runtime.quick_tools.QUICK", 3600)
    gates, clock, stack = Gates(), Clock(), AsyncExitStack()
    timing = Timing(model_attempts=OPERATIONS_EACH, retry_delay=0.01)

    async def play(action, *arguments, patience=PATIENCE):
        player = Player(helix, clock, gates, patience)
        try:
            await action(player, *arguments)
        except Exception as error:
            return player, error
        finally:
            await player.clear_up()
        return player, None

    with asyncio.Runner() as loop:
        serving = in_process([gates.agent()], store=store, clock=clock, timing=timing)
        helix = loop.run(stack.enter_async_context(serving))
        yield lambda *arguments, **options: loop.run(play(*arguments, **options))
        loop.run(stack.aclose())


@pytest.mark.parametrize("inline_width", [0, in_full(bulk.MAX_INLINE_WIDTH)])
def test_any_mix_of_operations_loses_nothing_and_does_nothing_twice(
    play, inline_width, monkeypatch
):
    """With a width of 0, each step's head goes into the head log and comes back."""
    monkeypatch.setattr(bulk, "MAX_INLINE_WIDTH", inline_width)
    outcomes, number = Counter(), 0
    while number < int(SEQUENCES) or (MUST_HAPPEN - set(outcomes) and number < MOST_SEQUENCES):
        player, error = play(Player.improvise, Random(f"{SEED or 0}:{number}"), OPERATIONS_EACH)
        if error:
            raise shrunk(play, tuple(player.played), error)
        outcomes += player.outcomes
        number += 1

    print(f"{number} sequences of {OPERATIONS_EACH} operations: {dict(outcomes)}")
    assert MUST_HAPPEN - set(outcomes) == set()


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_sequence_that_once_failed(play, name):
    player, error = play(Player.follow, script := parse(REGRESSIONS[name]))

    if error:
        raise error
    assert tuple(player.played) == script


def test_a_script_shrinks_to_the_lines_and_choices_that_it_needs_to_fail():
    noise = "a call send ask\n a finish 1\n" * 2
    script = parse(f"{noise} a call ask refund send\n {noise} a rewind stubborn 2\n {noise}")

    def fails(script):
        choices = {choice for line in script for choice in line.choices}
        return script if {"refund", "2"} <= choices else None

    assert shrink(script, fails) == parse("a call refund\n a rewind 2")


def shrunk(play, script, error):
    """The error of the shortest script that fails in the same place, with that script as a note."""
    print(f"It failed, and is being shrunk:\n{as_regression(script)}")
    deadline = time.monotonic() + SECONDS_TO_SHRINK

    def fails(script):
        if time.monotonic() > deadline:
            return None
        player, other = play(Player.follow, script, patience=PATIENCE_WHILE_SHRINKING)
        return tuple(player.played) if other and place_of(other) == place_of(error) else None

    shortest = shrink(script, fails)
    if confirmed := play(Player.follow, shortest)[1]:  # Or else it had only been slow.
        script, error = shortest, confirmed
    error.add_note(f"Add this to REGRESSIONS:\n{as_regression(script)}")
    return error


def place_of(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return type(error), frame.filename, frame.lineno


def as_regression(script):
    lines = indent("\n".join(map(str, script)), " " * 8)
    return f'    "what went wrong": """\n{lines}\n    """,'
