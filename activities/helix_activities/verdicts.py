"""Judges what a model sent: whether the reply can be used, and whether each call can run."""

from typing import Any

from helix_activities.boundary import log_traceback
from helix_temporal import Agent, Tool
from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError, ProviderError
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import CallError, ToolCallPart, ToolResultPart
from helix_temporal.core.records import Wait
from helix_temporal.core.rules.replies import Admission, Verdict
from helix_temporal.models import ModelReply

_STOPS = {
    "length": (
        ErrorCode.PROVIDER_OUTPUT_TRUNCATED,
        "The reply was cut off by the token limit ({}). Raise the model's max_tokens.",
    ),
    "refusal": (ErrorCode.PROVIDER_REFUSAL, "The model refused to answer ({})."),
    "content_filter": (ErrorCode.PROVIDER_CONTENT_FILTER, "A content filter ended the reply ({})."),
    "unexpected": (ErrorCode.PROVIDER_UNEXPECTED_STOP, "The reply ended for an odd reason ({})."),
}


def unusable(reply: ModelReply, limits: InputLimits) -> HelixError | None:
    """Why a reply fails its run, if it does."""
    if reply.stop != "complete":
        code, message = _STOPS[reply.stop]
        return ProviderError(message.format(reply.stop_detail or reply.stop), code)
    try:
        limits.check_message(reply.message)
    except LimitExceededError as error:
        return error
    return None


def judge_call(agent: Agent, limits: InputLimits, call: ToolCallPart) -> Verdict:
    """How a call goes on, or the error that the model can mend."""
    bound = bind_call(agent, limits, call)
    if isinstance(bound, ToolResultPart):
        return bound
    tool, arguments = bound
    placement = agent.placement(tool)
    if tool.client:
        return Admission(placement, Wait(kind="client", timeout=tool.seconds), tool.result_schema)
    try:
        waits = tool.needs_approval(arguments)
    except Exception as error:
        log_traceback(f"The approval of tool {tool.name!r} raised, so the call needs one", error)
        waits = True
    return Admission(placement, Wait(kind="approval", timeout=tool.seconds) if waits else None)


def bind_call(
    agent: Agent, limits: InputLimits, call: ToolCallPart
) -> tuple[Tool[..., Any], dict[str, Any]] | ToolResultPart:
    """A call's tool and its keyword arguments, or the error that answers it."""
    if not (tool := agent.toolbox.get(call.name)):
        known = (
            f"The tools are: {', '.join(agent.toolbox)}." if agent.toolbox else "There are none."
        )
        return call.error(CallError.UNKNOWN_TOOL, f"There is no tool {call.name!r}. {known}")
    try:
        data = limits.parse_json("The input", call.text.strip() or "{}")
        return tool, tool.signature.bind(data)
    except (HelixError, ValueError) as error:
        return call.error(
            CallError.INVALID_ARGUMENTS,
            f"The arguments of {call.name} are not valid, so it did not run. {str(error)[:2000]}",
        )
