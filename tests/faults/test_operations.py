"""Any mix of operations leaves a session as a simple reference model says it should be.

For a longer run of other examples: `HELIX_TEST_OPERATIONS=<examples>:<seed> pytest -s --timeout 0`.
"""

import asyncio
import os
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies as st

from helix_workers import Timing
from helix_workers.testing import Clock, in_process
from tests.faults.reference.gates import Gates
from tests.faults.reference.operations import Operations
from tests.faults.reference.pairs import PATIENCE
from tests.support.stores import in_full

EXAMPLES, _, SEED = os.environ.get("HELIX_TEST_OPERATIONS", "10:0").partition(":")
OPERATIONS_EACH = 60
MOST_ROUNDS = 5
SETTINGS = settings(
    max_examples=int(EXAMPLES),
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

MUST_HAPPEN = {
    *("execute", "if_busy=queue", "if_busy=steer", "if_busy=interrupt", "withdraw", "repeat"),
    *("say", "call", "stream", "fail", "overload"),
    *("finish credit", "finish send", "finish refund", "break_tool"),
    *("answer", "approved", "denied", "already_completed", "unknown_tool_call"),
    *("time out", "replace a timeout", "late_answer_after_timeout"),
    *("interrupt", "cancel", "stale request in a later run", "stale tool in a later run"),
    *("resume", "resume_from", "retry", "edit", "rewind", "undo", "branch", "delete", "refused"),
}


@pytest.fixture(params=["sqlite", *map(in_full, ("memory", "postgres", "redis"))])
def store(request):
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def served(store):
    """Hypothesis isn't async, so the test turns a loop of its own."""
    gates, clock, stack = Gates(), Clock(), AsyncExitStack()
    timing = Timing(model_attempts=OPERATIONS_EACH, retry_delay=0.01)
    with asyncio.Runner() as loop:
        serving = in_process([gates.agent()], store=store, clock=clock, timing=timing)
        helix = loop.run(stack.enter_async_context(serving))
        yield loop, helix, clock, gates
        gates.ignores_cancellation = False
        loop.run(stack.aclose())


def test_any_mix_of_operations_loses_nothing_and_does_nothing_twice(served):
    loop, helix, clock, gates = served
    outcomes, numbers = Counter(), count()

    async def play(pick):
        operations = Operations(helix, clock, gates, f"s{next(numbers)}", pick)
        try:
            for _ in range(OPERATIONS_EACH):
                await asyncio.wait_for(operations.do_one(), 2 * PATIENCE)
        except Exception as error:
            error.add_note("\n".join(operations.story))
            raise
        finally:
            await operations.clear_up()
        outcomes.update(operations.outcomes)

    def play_round(number):
        # One seed an example: drawn choice by choice, most would be near copies of another.
        @seed(f"{SEED or 0}:{number}" if number else int(SEED or 0))
        @SETTINGS
        @given(st.randoms(use_true_random=True))
        def example(random):
            loop.run(play(random.choice))

        example()

    # What a seed gives can change with Hypothesis, or with the constants that it finds in our code.
    for number in range(MOST_ROUNDS):
        if MUST_HAPPEN - set(outcomes):
            play_round(number)

    print(f"{next(numbers)} examples, {outcomes.total()} operations: {dict(outcomes)}")
    assert MUST_HAPPEN - set(outcomes) == set()
