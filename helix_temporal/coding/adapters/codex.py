"""Drives Codex through `codex app-server`, which speaks JSON-RPC."""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, suppress
from itertools import count

from helix_temporal.coding.adapters.codex_rollout import Rollout, part_of, result_of, usage_of
from helix_temporal.coding.adapters.events import (
    Allow,
    Answer,
    Defer,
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
from helix_temporal.core.errors import ErrorCode, InvalidInputError
from helix_temporal.core.messages import CallError, ToolResultPart, Usage
from helix_temporal.core.serialization import replace

POLL_SECONDS = 0.05
STALLED_SECONDS = 5.0
"""How long a call waits for the end of its reply. Codex doesn't say when a stream has broken."""

_CATALOG = "codex-models.json"
# They reach the network, run the repository's code, or make calls that no reply of ours would show.
_FEATURES_OFF = (
    *("apps", "browser_use", "computer_use", "goals", "hooks", "image_generation", "memories"),
    *("multi_agent", "plugins", "shell_snapshot", "skill_mcp_dependency_install", "tool_suggest"),
    "unbounded_connection_retries",
    "unified_exec_tty",  # What is typed into a terminal needs no approval.
)
_STATUS_BY_ERROR = {
    "contextWindowExceeded": 413,
    "usageLimitExceeded": 402,
    "apiKeySpendLimitExceeded": 402,
    "projectSpendLimitExceeded": 402,
    "organizationSpendLimitExceeded": 402,
    "rateLimitExceeded": 429,
    "serverOverloaded": 503,
    "modelNotFound": 404,
    "internalServerError": 500,
    "unauthorized": 401,
}


class Codex(Adapter):
    """OpenAI's Codex. It holds its process while a call waits, and can't edit arguments."""

    title = "Codex"
    tested_versions = ("0.177.3",)
    session_patterns = (".codex/sessions/**/rollout-*.jsonl",)

    _lines: JsonLines

    def __init__(self, setup: TurnSetup) -> None:
        super().__init__(setup)
        self._steps = Steps()
        self._request_ids = count()
        self._files = ExitStack()
        self._rollout: Rollout | None = None
        self._thread_id = setup.session_id
        self._turn_id: str | None = None
        self._is_interrupted = False
        self._ending: Ending | None = None
        self._streamed: set[str] = set()
        self._call_ids: set[str] = set()
        self._failed_items: set[str] = set()
        self._mcp_calls: list[Json] = []
        self._approvals: list[tuple[str, Json]] = []
        """Codex's unanswered requests, each with the id of its item."""
        self._answers: dict[str, Answer | None] = {}
        """By call. None while the answer is awaited."""
        self._unread_reasons: set[int] = set()
        """The requests that give a denial's reason, until Codex has acknowledged them."""
        self._active_at = time.monotonic()

    async def run(self, prompt: str | None) -> AsyncGenerator[ProgramEvent, None]:
        """Start or resume a thread, and follow one turn of it."""
        if prompt is None:
            raise InvalidInputError("Codex can't defer a call, so each turn needs a prompt.")
        settings = [f"--config={key}={_toml(value)}" for key, value in self._settings().items()]
        env = {"HELIX_PROVIDER_KEY": self.setup.api_key}
        program = JsonLines.open(self.title, self.setup.start, ["app-server", *settings], env)
        with self._files:
            try:
                await self._write_catalog()
                async with program as self._lines:
                    thread_id = await self._open_thread()
                    await self._start_turn(prompt)
                    yield Started(thread_id)
                    while self._ending is None:
                        await self._receive()
                        for event in self._catch_up(self._streamed):
                            yield event
                    await self._lines.finish()
            except ProgramError as error:
                self._ending = Failed(error.failure)
            self._approvals.clear()
            for event in self._catch_up(None):
                yield event
        if not isinstance(self._ending, Failed):
            self._steps.end_reply(Usage(), partial=self._ending != Ended())
        for event in self._steps.ready():
            yield event
        yield self._ending

    def answer(self, call_id: str, answer: Answer) -> None:
        """Allow or deny a call."""
        if isinstance(answer, Defer) or (isinstance(answer, Allow) and answer != Allow()):
            raise InvalidInputError("Codex can only allow a call as it is, or deny it.")
        self._answers[call_id] = answer
        if isinstance(answer, Deny) and answer.reason:
            # A denial has no room for a reason, so the model reads it just after the result.
            told = _input(f"The call {call_id} was denied: {answer.reason}")
            request_id = self._send("turn/steer", expectedTurnId=self._turn_id, input=told)
            self._unread_reasons.add(request_id)
        self._settle_approvals()

    def interrupt(self) -> None:
        """Interrupt the turn, as soon as Codex has recorded its prompt."""
        self._is_interrupted = True
        if self._turn_id:
            self._send("turn/interrupt", turnId=self._turn_id)

    async def _write_catalog(self) -> None:
        """Give Codex its own list of models, changed so that each calls its tools directly.

        Newer models would call them from a script, which goes on without waiting for an approval.
        """
        arguments = ("debug", "models", "--bundled")
        async with JsonLines.open(self.title, self.setup.start, arguments, {}) as lines:
            catalog = await lines.receive()
        for model in catalog["models"]:
            model.update(tool_mode="direct", experimental_supported_tools=[])
            # A model's own text for a mode would replace our instructions.
            (model.get("model_messages") or {}).pop("collaboration_modes", None)
        path = self.setup.home / _CATALOG
        path.unlink(missing_ok=True)  # A command may have left a link here.
        with path.open("x") as file:
            json.dump(catalog, file)

    def _settings(self) -> Json:
        provider: Json = {"name": "helix", "wire_api": "responses", "env_key": "HELIX_PROVIDER_KEY"}
        provider |= {"request_max_retries": 2, "stream_max_retries": 2}  # These multiply.
        servers = self.setup.mcp_servers.items()
        return {
            "model_provider": "helix",
            "model_providers.helix": provider | {"base_url": f"{self.setup.base_url}/v1"},
            "model_catalog_json": f"{self.setup.home_inside}/{_CATALOG}",
            "model_reasoning_summary": "auto",
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "analytics.enabled": False,
            "feedback.enabled": False,
            "otel": dict.fromkeys(("exporter", "metrics_exporter", "trace_exporter"), "none"),
            "features": dict.fromkeys(_FEATURES_OFF, False),
            "agents.enabled": False,
            "allow_login_shell": False,
            "mcp_servers": {
                name: {**server, "default_tools_approval_mode": "prompt", "required": True}
                for name, server in servers
            },
        }

    async def _open_thread(self) -> str:
        client = {"name": "helix", "version": "1"}
        await self._call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self._lines.send({"method": "initialized"})
        opened = await self._call(
            "thread/resume" if self._thread_id else "thread/start",
            model=self.setup.model,
            modelProvider="helix",
            # Codex would trust a folder named at the start, and load its settings and servers.
            cwd=self.setup.workspace if self._thread_id else None,
            approvalPolicy="untrusted",
            approvalsReviewer="user",
            sandbox="danger-full-access",  # Its own sandbox can't be made inside ours.
            excludeTurns=True,
        )
        self._open_rollout(os.SEEK_END)
        self._thread_id = str(opened["thread"]["id"])
        return self._thread_id

    async def _start_turn(self, prompt: str) -> None:
        """Return once Codex has recorded the prompt, so that the thread can be resumed."""
        # A thread's own instructions are fixed at its start. Those of a mode may change.
        setup = self.setup
        settings = {"model": setup.model, "developer_instructions": setup.instructions or None}
        mode = {"mode": "default", "settings": settings}
        await self._call(
            "turn/start", input=_input(prompt), cwd=setup.workspace, collaborationMode=mode
        )
        while self._turn_id is None and self._ending is None:
            self._handle(await self._lines.receive())

    def _open_rollout(self, whence: int) -> None:
        for path in self.session_files(self.setup.home):
            if path.stem.endswith(f"-{self._thread_id}"):
                file = self._files.enter_context(path.open("rb"))
                file.seek(0, whence)
                self._rollout = Rollout(file)

    def _send(self, method: str, **params: object) -> int:
        request_id = next(self._request_ids)
        params["threadId"] = self._thread_id
        self._lines.send({"id": request_id, "method": method, "params": params})
        return request_id

    async def _call(self, method: str, **params: object) -> Json:
        request_id = self._send(method, **params)
        while "method" in (message := await self._lines.receive()) or (
            message.get("id") != request_id
        ):
            self._handle(message)
        if "error" in message:
            raise ProgramError(f"Codex refused `{method}`: {message['error'].get('message')}")
        return dict(message["result"])

    async def _receive(self) -> None:
        """Handle the next message, or give up soon, since the rollout grows without a word."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                self._handle(await self._lines.receive())

    def _handle(self, message: Json) -> None:
        self._active_at = time.monotonic()
        params = message.get("params") or {}
        match message.get("method"), params:
            case str(), _ if "id" in message:
                self._handle_request(message)
            case None, _:
                self._unread_reasons -= {message.get("id")}
            case "item/agentMessage/delta", {"delta": text}:
                self._steps.add_delta(Delta("text", text))
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", {"delta": text}:
                self._steps.add_delta(Delta("thinking", text))
            case "item/started", {"item": {"type": "mcpToolCall"} as item}:
                self._mcp_calls.append(item)
            case "item/completed", {"item": {"type": "userMessage"}} if self._turn_id is None:
                self._turn_id = params["turnId"]
                if self._is_interrupted:
                    self.interrupt()
            case "item/completed", {"item": {"id": item_id} as item}:
                self._streamed.add(item_id)
                if item.get("status") == "failed" and item["type"] != "commandExecution":
                    self._failed_items.add(item_id)
            case "turn/completed", {"turn": {"status": "failed", "error": error}}:
                self._ending = self._failed(error)
            case "turn/completed", {"turn": {"status": status}}:
                self._ending = Ended(interrupted=status == "interrupted")

    def _handle_request(self, request: Json) -> None:
        match request["method"], request.get("params") or {}:
            case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval", asked:
                self._approvals.append((asked["itemId"], request))
                return
            case "mcpServer/elicitation/request", {
                "serverName": server,
                "_meta": {"codex_approval_kind": "mcp_tool_call"} as meta,
            }:
                for item in self._mcp_calls:
                    if (item["server"], item["arguments"]) == (server, meta.get("tool_params")):
                        self._mcp_calls.remove(item)
                        self._approvals.append((item["id"], request))
                        return
        error = {"code": -32601, "message": "Nobody is here to answer this."}
        self._lines.send({"id": request["id"], "error": error})

    def _catch_up(self, streamed: set[str] | None) -> Iterator[ProgramEvent]:
        """The events that follow from what Codex has said and recorded so far."""
        if self._rollout is None:
            self._open_rollout(os.SEEK_SET)
        for record in self._rollout.read(streamed) if self._rollout else ():
            self._active_at = time.monotonic()
            match record:
                case {"type": "token_usage_record", "payload": {"usage": tokens}}:
                    self._steps.end_reply(usage_of(tokens))
                case {"type": "response_item", "payload": item} if part := part_of(item):
                    self._steps.parts.append(part)
                    self._call_ids.add(item.get("call_id", ""))
                case {"type": "response_item", "payload": item} if result := result_of(item):
                    self._add_result(result)
        if self._approvals and time.monotonic() - self._active_at > STALLED_SECONDS:
            self._steps.end_reply(Usage())
            # A request that belongs to no call can't be shown to anyone.
            for item_id, request in list(self._approvals):
                if item_id not in self._call_ids:
                    self._decide(item_id, request, "decline")
        yield from self._steps.ready()
        self._settle_approvals()
        yield from self._steps.ready()

    def _add_result(self, result: ToolResultPart) -> None:
        if isinstance(answer := self._answers.get(result.call_id), Deny):
            result = replace(result, text=answer.reason, error_code=CallError.DENIED)
        elif result.call_id in self._failed_items:
            result = replace(result, error_code=result.error_code or CallError.TOOL_ERROR)
        self._steps.add_result(result)

    def _settle_approvals(self) -> None:
        """Ask about each call that Codex waits for, and pass on the answers that have come."""
        for item_id, request in list(self._approvals):
            if item_id not in self._steps.open_calls:
                continue
            if item_id not in self._answers:
                self._answers[item_id] = None
                self._steps.ask(item_id)
            # An answer could overtake a reason, and the model would be asked without it.
            elif (answer := self._answers[item_id]) and not self._unread_reasons:
                self._decide(item_id, request, "accept" if answer == Allow() else "decline")

    def _decide(self, item_id: str, request: Json, decision: str) -> None:
        self._approvals.remove((item_id, request))
        field = "action" if request["method"].startswith("mcpServer") else "decision"
        self._lines.send({"id": request["id"], "result": {field: decision}})

    def _failed(self, error: Json) -> Failed:
        words, kind = error["message"], error.get("codexErrorInfo")
        if "reason: max_output_tokens" in words:
            return reply_failed(self.setup, ErrorCode.PROVIDER_OUTPUT_TRUNCATED, words)
        if re.search("content.filter", words) or kind in ("cyberPolicy", "bioPolicy"):
            return reply_failed(self.setup, ErrorCode.PROVIDER_CONTENT_FILTER, words)
        status = None
        if isinstance(kind, dict):
            status = next(iter(kind.values())).get("httpStatusCode")
        elif said := re.search(r"status:? (\d{3})", words):
            status = int(said[1])
        elif not words.startswith("stream disconnected"):
            status = _STATUS_BY_ERROR.get(str(kind), 400)
        return provider_failed(self.setup, status, words)


def _input(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def _toml(value: object) -> str:
    """A setting as inline TOML, which but for its tables is JSON."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
