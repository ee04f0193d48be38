"""The one door to model providers. No provider SDK is imported until a model is resolved."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from helix_temporal.models.interface import (
    Model,
    ModelReply,
    ModelRequest,
    OnDelta,
    Stop,
    ToolSchema,
)

if TYPE_CHECKING:
    import pydantic_ai.models

__all__ = [
    "Model",
    "ModelChoice",
    "ModelReply",
    "ModelRequest",
    "OnDelta",
    "Stop",
    "ToolSchema",
    "resolve_model",
]

# Threads that import a package with circular imports at once can see it half initialised.
_importing = threading.Lock()


ModelChoice: TypeAlias = "str | Model | pydantic_ai.models.Model[Any]"


def resolve_model(
    model: ModelChoice,
    *,
    settings: Mapping[str, Any] | None = None,
    fallbacks: Sequence[ModelChoice] = (),
    prompt_cache: bool = False,
) -> Model:
    """The `Model` for a `provider:name` string or a Pydantic AI model object.

    It makes no request, but its imports take seconds, so call it in a thread. Raises `HelixError`.
    """
    if isinstance(model, Model):
        return model
    with _importing:
        from helix_temporal.models.adapter import PydanticAIModel
        from helix_temporal.models.lookup import look_up

        found = look_up(model)
        return PydanticAIModel(found, name=model if isinstance(model, str) else found.model_id)
