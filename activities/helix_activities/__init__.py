"""Activities do the I/O: they call models, tools and hooks, and hand the outcome to a rule."""

from helix_activities.runtime.timing import Timing
from helix_activities.runtime.worker_context import WorkerContext

__all__ = ["Timing", "WorkerContext"]
