"""What runs as a process: the worker, the command line and the embedded services."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["HelixPlugin", "Timing", "Worker", "check_replay", "local"]

_HOMES = {
    "HelixPlugin": "helix_workers.temporal.plugin",
    "Timing": "helix_activities",
    "Worker": "helix_workers.temporal.worker",
    "check_replay": "helix_workers.temporal.replay_check",
    "local": "helix_workers.temporal.worker",
}

if TYPE_CHECKING:
    from helix_activities import Timing
    from helix_workers.temporal.plugin import HelixPlugin
    from helix_workers.temporal.replay_check import check_replay
    from helix_workers.temporal.worker import Worker, local
else:

    def __getattr__(name: str) -> object:
        """Every pytest run on the machine loads our plugin, and most need nothing else of ours."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
