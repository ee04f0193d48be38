"""The pytest plugin. It is loaded in every run, so it imports Helix only inside a fixture."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import pytest

from helix_workers import testing

if TYPE_CHECKING:
    from helix_temporal import Agent, Helix, RunResult

try:
    from pytest_asyncio import fixture as async_fixture
except ImportError:  # AnyIO's plugin runs plain fixtures.
    from pytest import fixture as async_fixture  # type: ignore[no-redef]


@pytest.fixture
def helix_clock() -> testing.Clock:
    """The clock of what `helix_serve` serves: `await helix_clock.jump_to_deadline()`."""
    return testing.Clock()


@async_fixture
async def helix_serve(helix_clock: testing.Clock) -> AsyncIterator[Callable[..., Awaitable[Helix]]]:
    """`helix = await helix_serve(*agents)` serves them in this process until the test ends."""
    shared: dict[str, Any] = {"clock": helix_clock, "engine": testing.InProcessEngine()}
    async with AsyncExitStack() as stack:

        async def serve(*agents: Agent, **options: Any) -> Helix:
            return await stack.enter_async_context(testing.in_process(agents, **shared | options))

        yield serve


@pytest.fixture
def helix_run() -> Callable[..., RunResult[Any]]:
    """`result = helix_run(agent, message)` runs one turn, for a test that isn't async."""

    async def turn(agent: Agent, message: str, **options: Any) -> RunResult[Any]:
        async with testing.in_process([agent], **options) as helix:
            return await (await helix.execute(agent, message)).result()

    return lambda agent, message, **options: asyncio.run(turn(agent, message, **options))
