"""The client SDK: starts runs, and reads sessions."""

from helix_temporal.client.helix import Helix, connect
from helix_temporal.client.run import Run, RunResult
from helix_temporal.client.session import Answered, Session

__all__ = ["Answered", "Helix", "Run", "RunResult", "Session", "connect"]
