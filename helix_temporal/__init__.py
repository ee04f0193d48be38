"""Helix Temporal's SDK: what an application imports."""

from helix_temporal.client import Answered, Helix, Run, RunResult, Session, connect
from helix_temporal.client.files import SessionFiles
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
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import AttachmentPart, Message, Usage
from helix_temporal.core.planner import (
    DeferredCalls,
    Finish,
    StepPlan,
    build_finish_phase_rows,
    derive_finish_output,
    find_committed_finish,
    find_deferred_calls,
    is_not_executed_tool_result,
    plan_step_processing,
)
from helix_temporal.core.rules.answers import AnswerStatus
from helix_temporal.core.session.events import Event, PendingCall
from helix_temporal.core.session.head import SessionStatus
from helix_temporal.core.session.records import Checkpoint, RunStatus
from helix_temporal.core.session.usage_limits import Limits
from helix_temporal.definitions.agent import Agent
from helix_temporal.definitions.attachments import Attachment
from helix_temporal.definitions.compaction import Compaction
from helix_temporal.definitions.hooks import Deny, HookContext, Hooks
from helix_temporal.definitions.stop_when import Step
from helix_temporal.definitions.tool_context import ToolContext
from helix_temporal.definitions.tool_source import ToolSource
from helix_temporal.definitions.tools import OutcomeUnknownError, Tool, ToolError, tool
from helix_temporal.mcp import MCPServer
from helix_temporal.models import priced
from helix_temporal.stores import SessionStore
from helix_temporal.stores.usage_report import RunUsage, StepUsage, UsageReport
from helix_temporal.workspaces.changes import FileChange, FileInfo

__all__ = [
    "Agent",
    "AgentAlreadyRunningError",
    "AnswerStatus",
    "Answered",
    "Attachment",
    "AttachmentPart",
    "Checkpoint",
    "CommitStoppedError",
    "Compaction",
    "DeferredCalls",
    "Deny",
    "ErrorCode",
    "Event",
    "Failure",
    "FileChange",
    "FileInfo",
    "Finish",
    "Helix",
    "HelixError",
    "HookContext",
    "Hooks",
    "InputLimits",
    "InvalidStoredStateError",
    "LateAnswerDeliveryConflictError",
    "Limits",
    "MCPServer",
    "Message",
    "OutcomeUnknownError",
    "PendingCall",
    "Run",
    "RunResult",
    "RunStatus",
    "RunSupersededError",
    "RunUsage",
    "Session",
    "SessionFiles",
    "SessionNotFoundError",
    "SessionStatus",
    "SessionStore",
    "Step",
    "StepPlan",
    "StepUsage",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolSource",
    "Usage",
    "UsageReport",
    "build_finish_phase_rows",
    "connect",
    "derive_finish_output",
    "find_committed_finish",
    "find_deferred_calls",
    "is_not_executed_tool_result",
    "plan_step_processing",
    "priced",
    "tool",
]
