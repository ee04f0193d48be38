"""What touches the world: the model step and tool calls."""

from helix_activities.runtime.worker_context import Timing, WorkerContext
from helix_activities.temporal.definitions import Activities

__all__ = ["Activities", "Timing", "WorkerContext"]
