"""What the runtime asks of a model, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from helix_temporal.core.messages import Message, Usage

Stop: TypeAlias = Literal["complete", "length", "refusal", "content_filter", "unexpected"]
"""Why a reply ended. Only `complete`, with or without calls, lets the run go on."""

OnDelta: TypeAlias = Callable[[Literal["text", "thinking"], str], None]
"""Takes each fragment as it arrives. It never blocks."""


@dataclass(frozen=True)
class ToolSchema:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    """One request. `messages` is the live history or its compacted form, with no previews."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: Sequence[ToolSchema] = ()
    force: str | None = None
    """The one tool that the reply must call."""
    omitted_replies: int = 0
    """How many replies a summary in `messages` stands in for."""
    attempt: int = 1
    """Which request for this one reply it is, counted from 1."""
    session_id: str = ""


@dataclass(frozen=True)
class ModelReply:
    """A reply that the provider finished sending."""

    message: Message
    stop: Stop = "complete"
    stop_detail: str = ""
    """The provider's own words for a stop other than `complete`."""
    usage: Usage = field(default_factory=Usage)


class Model(ABC):
    """A source of replies. Subclass it to bring one that Pydantic AI doesn't cover."""

    name: str

    @abstractmethod
    async def stream(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Make exactly one request; the runtime owns retries.

        Raises `ProviderError`, also for a stream that ends early. Cancelling closes the stream.
        """
