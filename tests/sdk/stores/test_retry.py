"""How long a caller waits for a store that has gone away."""

from types import SimpleNamespace

import pytest

from helix_temporal.core.errors import StoreUnavailableError
from helix_temporal.stores import retry


@pytest.fixture
def failing(monkeypatch):
    """Makes a call that fails after each of `durations`, and then says how often it has."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("helix_temporal.stores.retry.time", clock)

    def failing(*durations):
        left = list(durations)

        async def call():
            if not left:
                return len(durations)
            clock.now += left.pop(0)
            raise StoreUnavailableError("Gone.")

        return call

    return failing


async def test_a_commit_that_was_slow_to_fail_is_still_tried_again(failing):
    assert await retry.retry_while_unavailable(failing(30, 4), patience=5) == 2


@pytest.mark.parametrize(("durations", "patience"), [((30, 4, 1), 5), ((0,), 0)])
async def test_the_error_is_raised_once_the_patience_is_spent(failing, durations, patience):
    with pytest.raises(StoreUnavailableError):
        await retry.retry_while_unavailable(failing(*durations), patience)
