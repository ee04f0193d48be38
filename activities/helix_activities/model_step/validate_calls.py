"""Judges what a model sent: whether the reply can be used, and whether each call can run."""

from contextlib import suppress
from typing import Any

from helix_activities.runtime.user_code import log_traceback
from helix_activities.runtime.worker_context import WorkerContext
from helix_temporal import Agent, Tool
from helix_temporal.core.activity_payloads import Patches
from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError, ProviderError
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.messages import CallError, Output, ToolCallPart, ToolResultPart
from helix_temporal.core.planner import FINISH, SUBAGENT, derive_finish_output
from helix_temporal.core.rules.child_calls import Action, ChildCommand
from helix_temporal.core.rules.model_reply import CallDecision, CallPlan, FinishOptions
from helix_temporal.core.serialization import replace, to_json
from helix_temporal.core.session.head import Wait
from helix_temporal.definitions.agent import name_of
from helix_temporal.definitions.output import OutputSchema
from helix_temporal.json_values import to_data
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


def finish_options(agent: Agent, gates: Patches) -> FinishOptions:
    """The ways in which `agent` finishes."""
    finish_tools = {tool.name for tool in agent.toolbox.values() if tool.finish}
    return FinishOptions(agent.output_schema is not None, finish_tools, gates.siblings_first)


def validate_call(worker: WorkerContext, agent: Agent, call: ToolCallPart) -> CallDecision:
    """How a call goes on, or the error that the model can mend."""
    limits = worker.store.limits
    if call.name == FINISH and agent.output_schema:
        return _validate_output(agent.output_schema, limits, call)
    bound = bind_call(agent, limits, call)
    if isinstance(bound, ToolResultPart):
        return bound
    tool, arguments = bound
    if call.name in agent.child_tools:
        return _child_command(worker, agent, call, arguments)
    placement = agent.placement(tool)
    if tool.client:
        output = agent.output_schema if tool.finish else None
        schema = output.json_schema if output else tool.result_schema
        return CallPlan(placement, Wait(kind="client", timeout=tool.seconds), schema)
    try:
        waits = tool.needs_approval(arguments)
    except Exception as error:
        log_traceback(f"The approval of tool {tool.name!r} raised, so the call needs one", error)
        waits = True
    return CallPlan(placement, Wait(kind="approval", timeout=tool.seconds) if waits else None)


def bind_call(
    agent: Agent, limits: InputLimits, call: ToolCallPart
) -> tuple[Tool[..., Any], dict[str, Any]] | ToolResultPart:
    """A call's tool and its keyword arguments, or the error that answers it."""
    if not (tool := agent.toolbox.get(call.name) or agent.child_tools.get(call.name)):
        names = ", ".join(schema.name for schema in agent.tool_schemas)
        known = f"The tools are: {names}." if names else "There are none."
        return call.error(CallError.UNKNOWN_TOOL, f"There is no tool {call.name!r}. {known}")
    try:
        data = limits.parse_json("The input", call.text.strip() or "{}")
        return tool, tool.signature.bind(data)
    except (HelixError, ValueError) as error:
        return _invalid(call, error)


def as_validated(agent: Agent, limits: InputLimits, call: ToolCallPart) -> ToolCallPart:
    """`call` with the arguments that its tool would get, so that a guard judges those."""
    if isinstance(bound := bind_call(agent, limits, call), tuple):
        with suppress(HelixError):
            return replace(call, text=to_json(to_data("The input", bound[1], limits)))
    return call


def _child_command(
    worker: WorkerContext, agent: Agent, call: ToolCallPart, arguments: dict[str, Any]
) -> CallDecision:
    if call.name.startswith(SUBAGENT):
        child = call.name.removeprefix(SUBAGENT)
        return ChildCommand(Action.DELEGATE, child, route=worker.routes[child], **arguments)
    companions = list(map(name_of, agent.companions))
    if (spawned := arguments.get("agent")) is not None and spawned not in companions:
        return _invalid(call, ValueError(f"agent: It is one of {', '.join(companions)}."))
    return ChildCommand(Action(call.name), route=worker.routes.get(spawned or ""), **arguments)


def _validate_output(output: OutputSchema, limits: InputLimits, call: ToolCallPart) -> CallDecision:
    try:
        limits.parse_json("The input", call.text.strip() or "{}")
        return CallPlan(output=Output.holding(output.check(derive_finish_output(call), limits)))
    except (HelixError, ValueError) as error:
        return _invalid(call, error)


def _invalid(call: ToolCallPart, error: Exception) -> ToolResultPart:
    return call.error(
        CallError.INVALID_ARGUMENTS,
        f"The arguments of {call.name} are not valid, so it did not run. {str(error)[:2000]}",
    )
