"""Chooses the stores and engines that a test runs on, and makes a store misbehave."""

from collections import Counter

import pytest

from helix_temporal.stores import backend_for

STORES = ("sqlite", "postgres", "redis")

needs_temporal = pytest.mark.needs_temporal
"""For a test that uses `serve`, and looks at Temporal itself or counts on its timing."""


def in_full(*values):
    """A case of a parametrized test that the default run leaves out."""
    return pytest.param(*values, marks=pytest.mark.full)


def on(*stores):
    """Names the only stores that a test runs on."""
    return pytest.mark.parametrize("store_url", stores, indirect=True)


class Faulty:
    """A real backend, with `before` and `after` hooks by method name that may raise."""

    def __init__(self, url):
        self.real = backend_for(url)
        self.before = {}
        self.after = {}
        self.calls = Counter()

    def __getattr__(self, name):
        method = getattr(self.real, name)
        if name == "watch":
            return method

        async def hooked(*args):
            self.calls[name] += 1
            if hook := self.before.get(name):
                hook(*args)
            result = await method(*args)
            return hook(result, *args) if (hook := self.after.get(name)) else result

        return hooked

    def lose_acknowledgement(self, when):
        """The first commit that writes the bytes `when` lands, and then raises."""

        def lose(result, writes):
            if result and any(when in data for w in writes for *_, data in w.entries):
                del self.after["commit"]
                raise ConnectionResetError("the acknowledgement was lost")
            return result

        self.after["commit"] = lose
