"""How a worker learns that a tool is quick, and forgets it."""

import asyncio
from contextlib import suppress

import pytest

from helix_activities.runtime import quick_tools
from helix_activities.runtime.quick_tools import CALLS_TO_RECOVER, QuickTools
from tests.support.waiting import eventually


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.setattr(quick_tools, "QUICK", 3600)
    return QuickTools()


def call(tools, name="look", times=1):
    for _ in range(times):
        with tools.timing("a", name):
            pass


async def test_one_whole_call_makes_a_tool_quick_for_its_agent(tools):
    with suppress(asyncio.CancelledError), tools.timing("a", "look"):
        raise asyncio.CancelledError
    assert not tools.is_quick("a", "look")

    call(tools)

    assert (tools.is_quick("a", "look"), tools.is_quick("b", "look")) == (True, False)


async def test_a_tool_is_slow_from_while_it_hangs_until_enough_calls_were_quick(tools, monkeypatch):
    call(tools)
    with monkeypatch.context() as patch:
        patch.setattr(quick_tools, "QUICK", 0.01)
        with tools.timing("a", "look"):
            await eventually(lambda: not tools.is_quick("a", "look"))

    call(tools, times=CALLS_TO_RECOVER - 1)
    assert not tools.is_quick("a", "look")
    call(tools)
    assert tools.is_quick("a", "look")


async def test_the_tool_that_was_called_longest_ago_is_forgotten(tools, monkeypatch):
    monkeypatch.setattr(quick_tools, "MAX_TOOLS", 2)
    for name in "xyxz":
        call(tools, name)

    assert [name for name in "xyz" if tools.is_quick("a", name)] == ["x", "z"]
