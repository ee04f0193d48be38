"""What touches the world: the model step and tool calls."""

from helix_activities.activities import Activities
from helix_activities.host import Host, Timing

__all__ = ["Activities", "Host", "Timing"]
