"""What runs as a process: the worker, the command line and the embedded services."""

from helix_activities import Timing
from helix_workers.checking import check_replay
from helix_workers.plugin import HelixPlugin
from helix_workers.worker import Worker, local

__all__ = ["HelixPlugin", "Timing", "Worker", "check_replay", "local"]
