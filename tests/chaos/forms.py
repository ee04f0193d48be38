"""The two sizes of a run. Times are in seconds."""

from dataclasses import dataclass

from helix_workers import Timing


@dataclass(frozen=True)
class Form:
    turns: int
    users: int
    slow_users: int
    """Further users, whose every turn calls a slow tool."""
    think_time: float
    """The mean pause between a user's exchanges."""
    workers: int
    timing: Timing
    longest_tool: float
    cut: float
    """How long cut connections stay cut."""
    freeze: float
    """How long a frozen server stays frozen."""
    long_store_freeze: float
    long_temporal_freeze: float
    block: float
    """How long a tool blocks its worker's event loop."""
    provider_outage: float
    spacing: float
    """The mean time between faults that overlap."""
    time_limit: float
    """After this no further round of faults begins, even if turns are left to send."""
    is_short: bool = False
    """Each fault comes once, and none alone."""
    patience: float = 120
    """A turn is stuck if its `Timeline.delay` is longer."""


FULL = Form(
    turns=1000,
    users=10,
    slow_users=6,
    think_time=0.5,
    workers=3,
    timing=Timing(),
    longest_tool=60,
    cut=8,
    freeze=15,
    long_store_freeze=65,  # Longer than the backends wait for a command.
    long_temporal_freeze=100,  # Longer than Temporal waits for an activity's heartbeat.
    block=20,
    provider_outage=200,
    spacing=5,
    time_limit=540,
)

SHORT = Form(
    turns=20,
    users=4,
    slow_users=2,
    think_time=0,
    workers=3,
    timing=Timing(heartbeat_timeout=2, grace=2),
    longest_tool=3,
    cut=1,
    freeze=3,
    long_store_freeze=0,
    long_temporal_freeze=0,
    block=3,
    provider_outage=3,
    spacing=0.7,
    time_limit=600,
    is_short=True,
)
