"""What the runtime asks of a model, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from helix_temporal.core.messages import Message, Usage

if TYPE_CHECKING:
    import pydantic_ai.models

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

    def configured(self, settings: Mapping[str, Any], prompt_cache: bool) -> "Model":
        """This model with an agent's options. Agents may share a model, so leave it unchanged.

        It is called in a thread as the worker starts. By default the options are ignored.
        """
        return self


ModelChoice: TypeAlias = "str | Model | pydantic_ai.models.Model[Any]"


class Gateway(Model):
    """A model that stands before all of an agent's models, the fallbacks too."""

    @abstractmethod
    def opened(self, resolve: Callable[[ModelChoice], Model]) -> Model:
        """The model to ask. `resolve` gives any choice the agent's options and fallbacks."""


def name_of(model: ModelChoice) -> str:
    """What to call a model that may not be resolved yet."""
    if isinstance(model, str):
        return model
    return str(getattr(model, "model_id", None) or getattr(model, "name", type(model).__name__))
