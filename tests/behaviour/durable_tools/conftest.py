"""Agents that are served on a clock that a test moves."""

import pytest

from helix_workers.testing import in_process


@pytest.fixture
def done():
    """The side effects so far."""
    return []


@pytest.fixture
def kit(store_url, clock, stack):
    """Serves agents on the jumping clock."""

    def kit(*agents, **options):
        serving = in_process(agents, store=store_url, clock=clock, **options)
        return stack.enter_async_context(serving)

    return kit
