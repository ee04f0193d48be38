"""Helix Temporal's SDK: what an application imports."""

from helix_temporal.agent import Agent
from helix_temporal.client import Answered, Helix, Run, RunResult, Session, connect
from helix_temporal.context import ToolContext
from helix_temporal.core.errors import (
    AgentAlreadyRunningError,
    CommitStoppedError,
    ErrorCode,
    Failure,
    HelixError,
    InvalidStoredStateError,
    LateAnswerDeliveryConflictError,
    RunSupersededError,
    SessionNotFoundError,
)
from helix_temporal.core.events import Event, PendingCall
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import Message, Usage
from helix_temporal.core.records import Checkpoint, RunStatus, SessionStatus
from helix_temporal.stores import SessionStore
from helix_temporal.tools import Tool, tool

__all__ = [
    "Agent",
    "AgentAlreadyRunningError",
    "Answered",
    "Checkpoint",
    "CommitStoppedError",
    "ErrorCode",
    "Event",
    "Failure",
    "Helix",
    "HelixError",
    "InputLimits",
    "InvalidStoredStateError",
    "LateAnswerDeliveryConflictError",
    "Message",
    "PendingCall",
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
