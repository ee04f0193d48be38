"""For an application's own tests: its agents in this process, with no Temporal server."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Clock", "InProcessEngine", "in_process"]

_HOMES = {
    "Clock": "testing.clock",
    "InProcessEngine": "in_process.engine",
    "in_process": "testing.serving",
}

if TYPE_CHECKING:
    from helix_workers.in_process.engine import InProcessEngine
    from helix_workers.testing.clock import Clock
    from helix_workers.testing.serving import in_process
else:

    def __getattr__(name: str) -> object:
        """Loading the pytest plugin must not load the rest."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"helix_workers.{_HOMES[name]}"), name)
