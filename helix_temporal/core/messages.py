"""The conversation: messages, and the tagged parts that they are made of."""

import json
import operator
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from helix_temporal.core import native_parts
from helix_temporal.core.media_types import MEDIA_TYPE
from helix_temporal.core.serialization import Frozen, replace, to_json

MAX_NAME_LENGTH = 255

Bytes = Annotated[
    bytes,
    BeforeValidator(lambda data: b64decode(data, validate=True) if isinstance(data, str) else data),
    PlainSerializer(lambda data: b64encode(data).decode(), return_type=str),
]
"""Written as base64, and read back from it."""


class BlobRef(Frozen):
    """Points at content that is stored apart, under its SHA-256."""

    digest: str
    size: int


class Content(Frozen):
    """The fields that every part of a message has."""

    text: str
    provider: dict[str, Any] | None = None
    """What the provider sent along and wants back: item ids, signatures, citations."""
    ref: BlobRef | None = None
    """Set on a preview, whose `text` is only the beginning and whose `provider` is left out."""


class TextPart(Content):
    """Prose."""

    type: Literal["text"] = "text"


class ThinkingPart(Content):
    """The model's reasoning. Its signature is in `provider`."""

    type: Literal["thinking"] = "thinking"


class ProviderPart(Content):
    """Something only the provider understands, such as its own web search, kept to be sent back."""

    type: Literal["provider"] = "provider"


class AttachmentPart(Content):
    """An image or a file. A preview has a `ref` in place of the `data`."""

    type: Literal["attachment"] = "attachment"
    text: str = ""
    name: str = Field(default="", max_length=MAX_NAME_LENGTH)
    media_type: str = Field(pattern=MEDIA_TYPE)
    size: int = Field(gt=0)
    data: Bytes | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _is_whole_or_a_preview(self) -> Self:
        if len(self.data or b"") != (0 if self.ref else self.size):
            raise ValueError("an attachment has either `size` bytes of `data`, or a `ref`")
        return self

    @property
    def label(self) -> str:
        """A placeholder for it, where only text can be shown."""
        return f"[{self.name or 'attachment'}: {self.media_type}, {self.size:,} bytes]"


class ToolCallPart(Content):
    """A call. `text` is the arguments exactly as the model wrote them, valid JSON or not."""

    type: Literal["tool_call"] = "tool_call"
    call_id: str
    name: str

    @property
    def arguments(self) -> Any:
        """The parsed arguments. Raises `ValueError` if they aren't JSON."""
        return json.loads(self.text) if self.text.strip() else {}

    def answer(self, value: Any) -> "ToolResultPart":
        """The result for a tool that returned `value`."""
        return ToolResultPart.of(self.call_id, self.name, value)

    def error(self, code: "CallError", text: str) -> "ToolResultPart":
        """The result for a call that failed or never ran, with `text` to tell the model why."""
        return ToolResultPart(call_id=self.call_id, name=self.name, text=text, error_code=code)

    def not_executed(self, reason: "NotExecuted", cause: str) -> "ToolResultPart":
        """The result for a call that never ran."""
        text = f"{cause} The call did not run ({reason})."
        return replace(self.error(CallError.NOT_EXECUTED, text), reason=reason)


class CallError(StrEnum):
    """Why a call has no ordinary result."""

    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    TOOL_ERROR = "tool_error"
    TIMEOUT = "timeout"
    OUTCOME_UNKNOWN = "outcome_unknown"
    LIMIT_EXCEEDED = "limit_exceeded"
    WORKSPACE_ERROR = "workspace_error"
    NO_WORKER = "no_worker"
    NOT_EXECUTED = "not_executed"
    CLIENT_ERROR = "client_error"
    DENIED = "denied"
    CHILD_FAILED = "child_failed"
    RUN_STOPPED = "run_stopped"
    ABORTED = "aborted"
    PATH_CHANGED = "path_changed"


class NotExecuted(StrEnum):
    """Why a call was `not_executed`."""

    UNPAIRED = "unpaired_on_continuation"
    SUPERSEDED = "superseded_by_terminal_call"
    INVALID_FINISH = "invalid_finish"
    FORCED = "forced_completion"


class Output(Content):
    """What a call or a run produced: text, or JSON data written as text."""

    is_json: bool = False

    @staticmethod
    def holding(value: Any) -> "Output":
        """The output that is `value`: a string, or any JSON data."""
        if isinstance(value, str):
            return Output(text=value)
        return Output(text=to_json(value), is_json=True)

    @property
    def value(self) -> Any:
        """The text or the data. On a preview it is the beginning of the text."""
        return json.loads(self.text) if self.is_json and not self.ref else self.text


class ToolResultPart(Output):
    """The one answer to a call. `text` is what the model reads."""

    type: Literal["tool_result"] = "tool_result"
    call_id: str
    name: str
    error_code: CallError | None = None
    reason: NotExecuted | None = None
    attachments: tuple[AttachmentPart, ...] = Field(default=(), exclude_if=lambda files: not files)
    """A stored message has these as separate parts, after the result."""
    is_checked: bool = Field(default=False, exclude_if=lambda is_checked: not is_checked)
    """It is what the agent's checks have let through."""

    @classmethod
    def of(cls, call_id: str, name: str, value: Any) -> Self:
        """The result of a call that returned `value`: a string, or any JSON data."""
        output = Output.holding(value)
        return cls(call_id=call_id, name=name, text=output.text, is_json=output.is_json)

    @property
    def is_error(self) -> bool:
        """Whether the call failed, or never ran."""
        return self.error_code is not None


class Citation(Frozen):
    """A source that a reply rests on: a web page, or a document that has no `url`."""

    url: str | None = None
    title: str | None = None
    excerpts: tuple[str, ...] = ()
    """Passages of the source, if the provider gives any."""
    text: str = ""
    """The piece of the reply that cites it."""


Part = Annotated[
    TextPart | ThinkingPart | ProviderPart | AttachmentPart | ToolCallPart | ToolResultPart,
    Field(discriminator="type"),
]


class Message(Frozen):
    """One row of the history. A `tool` row holds the result of exactly one call."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    hidden: bool = False
    """A notice for the model, which chat views leave out."""
    partial: bool = False
    """A reply that was stopped before its end."""
    provider: dict[str, Any] | None = None
    """On a reply: which provider and model wrote it, and what they said about it."""
    id: str | None = None
    """On a message of the user's: what their front end calls it. The model doesn't see it."""
    summarises: int | None = None
    """On a summary: how many messages, from the start, it replaces in requests."""

    @classmethod
    def user(cls, text: str, *, hidden: bool = False) -> Self:
        """A message from the user."""
        return cls(role="user", parts=(TextPart(text=text),), hidden=hidden)

    @classmethod
    def assistant(cls, text: str) -> Self:
        """A reply in prose."""
        return cls(role="assistant", parts=(TextPart(text=text),))

    @classmethod
    def tool(cls, result: ToolResultPart) -> Self:
        """The row that answers a call."""
        return cls(role="tool", parts=(replace(result, attachments=()), *result.attachments))

    # The conversions are imported on first use, since they load Pydantic AI. No rule calls them.

    @staticmethod
    def from_openai(conversation: object) -> "list[Message]":
        """Convert chat messages or Responses items: dicts, the SDK's objects, or JSON text."""
        from helix_temporal import conversions

        return conversions.from_openai(conversation)

    @staticmethod
    def from_anthropic(conversation: object) -> "list[Message]":
        """Convert Anthropic's messages: dicts, the SDK's objects, or JSON text."""
        from helix_temporal import conversions

        return conversions.from_anthropic(conversation)

    @staticmethod
    def from_pydantic_ai(conversation: object) -> "list[Message]":
        """Convert what Pydantic AI's `all_messages()` or `all_messages_json()` gives."""
        from helix_temporal import conversions

        return conversions.from_pydantic_ai(conversation)

    @staticmethod
    def to_openai(
        messages: "Iterable[Message]", *, api: Literal["chat", "responses"] = "chat"
    ) -> list[Any]:
        """The `messages` of a chat completion request, or the `input` of a Responses request."""
        from helix_temporal import conversions

        return conversions.to_openai(messages, api)

    @staticmethod
    def to_anthropic(messages: "Iterable[Message]") -> list[Any]:
        """The `messages` of a request to Anthropic."""
        from helix_temporal import conversions

        return conversions.to_anthropic(messages)

    @staticmethod
    def to_pydantic_ai(messages: "Iterable[Message]") -> list[Any]:
        """The `message_history` of a Pydantic AI run."""
        from helix_temporal import conversions

        return conversions.to_pydantic_ai(messages)

    @property
    def text(self) -> str:
        """The prose, or the result on a `tool` row."""
        texts = (p.text for p in self.parts if isinstance(p, TextPart | ToolResultPart))
        return ("\n" if self.role == "user" else "").join(texts)

    @property
    def attachments(self) -> tuple[AttachmentPart, ...]:
        """The images and files. Previews too have their names, types and sizes."""
        return tuple(p for p in self.parts if isinstance(p, AttachmentPart))

    @property
    def calls(self) -> tuple[ToolCallPart, ...]:
        """The calls in a reply, in order."""
        return tuple(p for p in self.parts if isinstance(p, ToolCallPart))

    @property
    def result(self) -> ToolResultPart | None:
        """The result on a `tool` row."""
        result = next((p for p in self.parts if isinstance(p, ToolResultPart)), None)
        if result and len(self.parts) > 1:
            return replace(result, attachments=self.attachments)
        return result

    @property
    def native_calls(self) -> tuple[ToolCallPart, ...]:
        """The calls in a reply that the provider ran itself. Previews are left out."""
        return tuple(ToolCallPart(**native_parts.call(d)) for d in self._provider_data("call"))

    @property
    def native_results(self) -> tuple[ToolResultPart, ...]:
        """The results of such calls, which may be an earlier reply's. Previews are left out."""
        return tuple(
            ToolResultPart(**native_parts.result(d)) for d in self._provider_data("result")
        )

    @property
    def generated_files(self) -> tuple[AttachmentPart, ...]:
        """The images and files that the provider's tools made. Previews are left out."""
        files = self._provider_data("file")
        return tuple(AttachmentPart(**native_parts.file(data)) for data in files)

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that a reply cites, in order. Those of previews are left out."""
        texts = (p for p in self.parts if isinstance(p, TextPart) and p.provider)
        cited = (each for p in texts for each in native_parts.citations(p.text, p.provider or {}))
        return tuple(Citation(**each) for each in cited)

    def _provider_data(self, kind: str) -> list[dict[str, Any]]:
        every = (p.provider for p in self.parts if isinstance(p, ProviderPart))
        return [data for data in every if data and native_parts.is_readable(data, kind)]

    @property
    def has_content(self) -> bool:
        """Whether there is anything to send. Providers refuse a message of blank text."""
        return any(
            p.ref or p.text.strip() or (p.provider and not isinstance(p, TextPart))
            if isinstance(p, TextPart | ThinkingPart)
            else True
            for p in self.parts
        )


class Usage(Frozen):
    """What model requests consumed. `input_tokens` includes the cached ones."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    tool_calls: int = 0
    cost: float = 0.0
    """In US dollars, of the requests whose price is known."""
    unpriced_requests: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __sub__(self, other: "Usage") -> "Usage":
        return self._combined(operator.sub, other)

    def __add__(self, other: "Usage") -> "Usage":
        return self._combined(operator.add, other)

    def _combined(self, combine: Callable[[float, float], float], other: "Usage") -> "Usage":
        theirs = vars(other)
        counts = {name: combine(count, theirs[name]) for name, count in vars(self).items()}
        return replace(self, **counts | {"cost": round(counts["cost"], 12)})
