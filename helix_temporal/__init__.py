"""Helix Temporal's SDK: what an application imports."""

from helix_temporal.agent import Agent
from helix_temporal.client import Helix, Run, RunResult, Session, connect
from helix_temporal.context import ToolContext
from helix_temporal.core.errors import (
    AgentAlreadyRunningError,
    ErrorCode,
    Failure,
    HelixError,
    InvalidStoredStateError,
    RunSupersededError,
    SessionNotFoundError,
)
from helix_temporal.core.events import Event
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import Message, Usage
from helix_temporal.core.records import Checkpoint, RunStatus, SessionStatus
from helix_temporal.stores import SessionStore
from helix_temporal.tools import Tool, tool

__all__ = [
    "Agent",
    "AgentAlreadyRunningError",
    "Checkpoint",
    "ErrorCode",
    "Event",
    "Failure",
    "Helix",
    "HelixError",
    "InputLimits",
    "InvalidStoredStateError",
    "Message",
    "Run",
    "RunResult",
    "RunStatus",
    "RunSupersededError",
    "Session",
    "SessionNotFoundError",
    "SessionStatus",
    "SessionStore",
    "Tool",
    "ToolContext",
    "Usage",
    "connect",
    "tool",
]
