"""The client for code that isn't `async`: Django, Flask, Celery and scripts."""

from helix_temporal.sync.client import Helix, connect
from helix_temporal.sync.handles import Answered, ResultTimeoutError, Run, Session

__all__ = ["Answered", "Helix", "ResultTimeoutError", "Run", "Session", "connect"]
