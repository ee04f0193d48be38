"""Drives Claude Code through its stream-json protocol, as its makers' SDK does."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator
from pathlib import PurePosixPath

from helix_temporal.coding.adapters.events import (
    Allow,
    Answer,
    Defer,
    Deferred,
    Delta,
    Deny,
    Ended,
    Ending,
    Failed,
    ProgramEvent,
    Started,
)
from helix_temporal.coding.adapters.failures import provider_failed, reply_failed
from helix_temporal.coding.adapters.interface import Adapter, TurnSetup
from helix_temporal.coding.adapters.json_lines import Json, JsonLines, ProgramError
from helix_temporal.coding.adapters.steps import Steps
from helix_temporal.core.errors import ErrorCode
from helix_temporal.core.messages import (
    CallError,
    Part,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolResultPart,
    Usage,
)
from helix_temporal.core.serialization import to_json

START_SECONDS = 120

_READING_TOOLS = ("Read", "Glob", "Grep")
# The others need a terminal, outlive the turn, or make calls that no reply of ours would show.
_TOOLS = (*_READING_TOOLS, "Bash", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch")
_SWITCHES = (
    *("DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING", "DISABLE_TELEMETRY"),
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
    "CLAUDE_CODE_EAGER_FLUSH",
)
_NO_LASTING_CD = (
    "Every Bash call starts in the primary working directory, whatever the tool's description "
    "says: a `cd` lasts only for its own command."
)
"""A `cd` would last only until the next approval, and the approved command run somewhere else."""
_PROJECT = "helix"
"""The folder of its sessions, which it would otherwise name after the workspace's path."""
_HOOK_SECONDS = 7 * 24 * 3600
_RETRIES = 4
_STATUS_BY_ERROR = {"billing_error": 402, "rate_limit": 429, "invalid_request": 400}


class ClaudeCode(Adapter):
    """Anthropic's Claude Code. Each call passes a `PreToolUse` hook, which we answer."""

    title = "Claude Code"
    tested_versions = ("2.1.358",)
    session_patterns = (".claude/projects/*/*.jsonl", ".claude/projects/*/*/tool-results/*")
    can_defer = True
    can_edit_arguments = True

    _lines: JsonLines

    def __init__(self, setup: TurnSetup) -> None:
        super().__init__(setup)
        self._steps = Steps()
        self._prompt: str | None = None
        self._session_id: str | None = None
        self._ending: Ending | None = None
        self._is_interrupted = False
        self._has_prompt = False
        self._has_requested = False
        """Whether it has asked the model. A call before that is an earlier turn's deferred one."""
        self._is_dropping_call = False
        self._tokens: Json = {}
        self._error: str | None = None
        self._hooks: dict[str, str] = {}
        """The id of each unanswered request, by call."""
        self._answers: dict[str, Answer] = {}

    async def run(self, prompt: str | None) -> AsyncGenerator[ProgramEvent, None]:
        """Start or resume a session, and follow one turn of it."""
        self._prompt, started = prompt, False
        program = JsonLines.open(self.title, self.setup.start, self._arguments(), self._env())
        async with program as self._lines:
            self._begin()
            try:
                while self._ending is None:
                    self._handle(await self._receive())
                    if self._session_id and self._has_prompt and not started:
                        started = True
                        yield Started(self._session_id)
                    for event in self._steps.ready():
                        yield event
            except ProgramError as error:
                self._ending = Failed(error.failure)
            await self._lines.finish()
        yield self._ending

    def answer(self, call_id: str, answer: Answer) -> None:
        """Answer a call's hook. It can defer one call of a reply; those after it don't run."""
        if (request_id := self._hooks.pop(call_id, None)) is None:
            return  # An interrupt has withdrawn the request.
        self._answers[call_id] = answer
        output: Json = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
        match answer:
            case Allow(arguments=dict(arguments)):
                output |= {"updatedInput": arguments, "additionalContext": answer.notice}
            case Deny(reason=reason):
                output |= {"permissionDecision": "deny", "permissionDecisionReason": reason}
            case Defer():
                output["permissionDecision"] = "defer"
        self._respond(request_id, {"hookSpecificOutput": output})
        if answer == Defer():
            for waiting in list(self._hooks):
                self.answer(waiting, answer)

    def interrupt(self) -> None:
        """Interrupt the turn, as soon as Claude Code has taken it up."""
        self._is_interrupted = True
        if self._has_prompt:
            self._request("interrupt")

    def _arguments(self) -> list[str]:
        setup = self.setup
        return [
            *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
            *("--include-partial-messages", "--system-prompt-snapshot=off"),
            # The repository's settings, hooks, skills and servers could run code or allow calls.
            *("--setting-sources=", "--strict-mcp-config", "--disable-slash-commands"),
            *("--permission-mode=default", "--permission-prompt-tool=stdio"),
            f"--add-dir={setup.workspace}",  # Which loads its CLAUDE.md all the same.
            f"--tools={','.join(_TOOLS)}",
            f"--mcp-config={to_json({'mcpServers': dict(setup.mcp_servers)})}",
            f"--model={setup.model}",
            *([f"--resume={setup.session_id}"] if setup.session_id else []),
        ]

    def _env(self) -> dict[str, str]:
        return dict.fromkeys(_SWITCHES, "1") | {
            "ANTHROPIC_BASE_URL": self.setup.base_url,
            "ANTHROPIC_API_KEY": self.setup.api_key,
            "CLAUDE_CONFIG_DIR": f"{self.setup.home_inside}/.claude",
            "CLAUDE_CODE_PROJECT_DIR_NAME": _PROJECT,
            "CLAUDE_CODE_MAX_RETRIES": str(_RETRIES),
            "CLAUDE_CODE_TMPDIR": f"{self.setup.home_inside}/.claude/tmp",
            "ENABLE_TOOL_SEARCH": "false",
        }

    def _begin(self) -> None:
        hooks = {"PreToolUse": [{"hookCallbackIds": ["helix"], "timeout": _HOOK_SECONDS}]}
        added = f"{_NO_LASTING_CD}\n\n{self.setup.instructions}".strip()
        self._request("initialize", hooks=hooks, appendSystemPrompt=added)
        if self._prompt is not None:
            message = {"role": "user", "content": self._prompt}
            # Marked so that a leading `/` or an `@path` in it stays text.
            self._lines.send({"type": "user", "message": message, "client_composed": True})

    async def _receive(self) -> Json:
        """The next message. With no prompt and nothing deferred, it would stay silent for good."""
        try:
            async with asyncio.timeout(None if self._has_prompt else START_SECONDS):
                return await self._lines.receive()
        except TimeoutError:
            raise ProgramError(f"Claude Code didn't begin the turn in {START_SECONDS} s.") from None

    def _request(self, subtype: str, **fields: object) -> None:
        request = {"subtype": subtype, **fields}
        self._lines.send({"type": "control_request", "request_id": subtype, "request": request})

    def _respond(self, request_id: str, response: Json | None) -> None:
        body: Json = {"subtype": "success", "response": response}
        if response is None:
            body = {"subtype": "error", "error": "Nobody is here to answer this."}
        self._lines.send(
            {"type": "control_response", "response": body | {"request_id": request_id}}
        )

    def _handle(self, message: Json) -> None:
        match message:
            case {"type": "system", "subtype": "init", "session_id": session_id}:
                self._session_id = session_id
            case {"type": "system", "status": "requesting"}:
                self._has_requested = True
                self._note_taken_up()
            case {"type": "stream_event", "event": event}:
                self._handle_stream_event(event)
            case {"type": "assistant", "error": str(error)}:
                self._error = error
            case {"type": "assistant", "message": {"content": blocks, "model": model}}:
                if model != "<synthetic>":
                    self._steps.parts += filter(None, map(_part_of, blocks))
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block.get("type") == "tool_result":
                        self._add_result(self._result_of(block))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._handle_request(request_id, request)
            case {"type": "control_cancel_request", "request_id": request_id}:
                self._hooks = {call: id_ for call, id_ in self._hooks.items() if id_ != request_id}
            case {
                "type": "control_response",
                "response": {"request_id": "initialize", "error": why},
            }:
                raise ProgramError(f"Claude Code refused to start: {why}")
            case {"type": "result"} if self._is_dropping_call:
                self._is_dropping_call = False
                self._answers.clear()
            case {"type": "result"}:
                self._ending = self._ending_of(message)
                if not isinstance(self._ending, Failed):
                    self._end_reply(partial=True)

    def _note_taken_up(self) -> None:
        if not self._has_prompt:
            self._has_prompt = True
            if self._is_interrupted:
                self.interrupt()

    def _handle_stream_event(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": message}:
                self._steps.parts.clear()  # Those of an attempt that broke off.
                self._tokens = dict(message.get("usage") or {})
            case {"delta": {"type": "text_delta", "text": text}}:
                self._steps.add_delta(Delta("text", text))
            case {"delta": {"type": "thinking_delta", "thinking": text}}:
                self._steps.add_delta(Delta("thinking", text))
            case {"type": "message_delta", "usage": dict(tokens)}:
                self._tokens |= {name: count for name, count in tokens.items() if count}
            case {"type": "message_stop"}:
                self._end_reply(partial=False)

    def _end_reply(self, *, partial: bool) -> None:
        if self._steps.parts or not partial:
            self._steps.end_reply(_usage_of(self._tokens), partial=partial)

    def _handle_request(self, request_id: str, request: Json) -> None:
        match request:
            case {"subtype": "hook_callback", "input": asked}:
                self._session_id = asked["session_id"]
                self._handle_hook(request_id, asked)
            case {"subtype": "can_use_tool", "tool_use_id": call_id, "input": arguments}:
                # It asks again about what it finds risky, such as a link out of the workspace.
                if isinstance(self._answers.get(call_id), Allow):
                    self._respond(request_id, {"behavior": "allow", "updatedInput": arguments})
                else:
                    why = "This needs permission. Use the file's real path."
                    self._respond(request_id, {"behavior": "deny", "message": why})
            case _:
                self._respond(request_id, None)

    def _handle_hook(self, request_id: str, asked: Json) -> None:
        call_id, name, arguments = asked["tool_use_id"], asked["tool_name"], asked["tool_input"]
        if self._only_reads_own_files(name, arguments):
            self._respond(request_id, {})
            return
        self._hooks[call_id] = request_id
        if Defer() in self._answers.values():
            self.answer(call_id, Defer())
        elif self._has_requested:
            self._steps.ask(call_id)
        elif self._prompt is None:
            call = ToolCallPart(call_id=call_id, name=name, text=to_json(arguments))
            self._steps.open_calls[call_id] = call
            self._steps.ask(call_id)
            self._note_taken_up()
        else:
            # It takes up a deferred call before any new prompt, as a turn with its own result.
            # Denied, the call would go to the model alone. Deferred again, it is left behind.
            self._is_dropping_call = True
            self.answer(call_id, Defer())

    def _only_reads_own_files(self, name: str, arguments: Json) -> bool:
        """Whether a call reads within the workspace, or a long result that was put in a file."""
        path = str(arguments.get("file_path") or arguments.get("path") or "")
        if name not in _READING_TOOLS or path.startswith("~"):
            return False
        whole = PurePosixPath(posixpath.normpath(posixpath.join(self.setup.workspace, path)))
        own = (self.setup.workspace, f"{self.setup.home_inside}/.claude/projects")
        return any(map(whole.is_relative_to, own))

    def _add_result(self, result: ToolResultPart) -> None:
        if self._prompt is None and not self._has_requested:
            # A deferred call is checked again before its hook, and one that fails never asks.
            call = ToolCallPart(call_id=result.call_id, name="", text="{}")
            self._steps.open_calls.setdefault(result.call_id, call)
        self._steps.add_result(result)

    def _result_of(self, block: Json) -> ToolResultPart:
        call_id, text = block["tool_use_id"], block.get("content") or ""
        if isinstance(text, list):
            text = "\n".join(each.get("text", f"[{each['type']}]") for each in text)
        code = None
        match self._answers.get(call_id):
            case Deny(reason=reason):
                code, text = CallError.DENIED, reason
            case Defer():
                code = CallError.NOT_EXECUTED
            case _ if block.get("is_error"):
                code = CallError.ABORTED if self._is_interrupted else _error_code_of(text)
        return ToolResultPart(call_id=call_id, name="", text=text, error_code=code)

    def _ending_of(self, result: Json) -> Ending:
        if result.get("stop_reason") == "tool_deferred":
            return Deferred(result["deferred_tool_use"]["id"])
        if str(result.get("terminal_reason")).startswith("aborted"):
            return Ended(interrupted=True)
        if not result.get("is_error"):
            return Ended()
        words = result.get("result") or " ".join(result.get("errors") or [result["subtype"]])
        if result.get("stop_reason") == "refusal":
            return reply_failed(self.setup, ErrorCode.PROVIDER_REFUSAL, words)
        if self._error == "max_output_tokens":
            return reply_failed(self.setup, ErrorCode.PROVIDER_OUTPUT_TRUNCATED, words)
        if self._error is None:
            return Failed(ProgramError(f"Claude Code failed: {words}").failure)
        status = result.get("api_error_status") or _STATUS_BY_ERROR.get(self._error)
        return provider_failed(self.setup, status, words)


def _part_of(block: Json) -> Part | None:
    match block:
        case {"type": "text", "text": text}:
            return TextPart(text=text)
        case {"type": "thinking", "thinking": text} if text:
            return ThinkingPart(text=text)
        case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
            return ToolCallPart(call_id=call_id, name=name, text=to_json(arguments))
    return None


def _error_code_of(text: str) -> CallError:
    if text.startswith("<tool_use_error>Error: No such tool"):
        return CallError.UNKNOWN_TOOL
    if text.startswith("<tool_use_error>InputValidationError"):
        return CallError.INVALID_ARGUMENTS
    return CallError.TOOL_ERROR


def _usage_of(tokens: Json) -> Usage:
    read = tokens.get("cache_read_input_tokens") or 0
    written = tokens.get("cache_creation_input_tokens") or 0
    return Usage(
        requests=1,
        input_tokens=(tokens.get("input_tokens") or 0) + read + written,
        output_tokens=tokens.get("output_tokens") or 0,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
