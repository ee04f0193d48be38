"""Asks the next model when one is unavailable."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from helix_temporal.core.errors import MAX_MESSAGE_LENGTH, ErrorCode, ProviderError
from helix_temporal.models.interface import Model, ModelReply, ModelRequest, OnDelta, name_of

logger = logging.getLogger("helix.models")

_UNAVAILABLE = (
    ErrorCode.PROVIDER_AUTHENTICATION,
    ErrorCode.PROVIDER_MODEL_NOT_FOUND,
    ErrorCode.PROVIDER_QUOTA_EXCEEDED,
    # Retryable, unless the provider said otherwise.
    ErrorCode.PROVIDER_NETWORK,
    ErrorCode.PROVIDER_OVERLOADED,
    ErrorCode.PROVIDER_RATE_LIMITED,
    ErrorCode.PROVIDER_SERVER_ERROR,
)


def is_unavailable(error: ProviderError) -> bool:
    """Whether the trouble lies with the provider or the account, and not with the request."""
    return error.retryable or error.code in _UNAVAILABLE


class Fallbacks(Model):
    """Asks each of its models at most once an attempt, until one of them has begun to answer.

    Only a new attempt takes streamed fragments back, and any worker may make it. So the attempt's
    number says which model goes first, and one that keeps breaking off can't block the others.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self.name = name_of(models[0])
        self._models = models

    def configured(self, settings: Mapping[str, Any], prompt_cache: bool) -> Model:
        return Fallbacks([model.configured(settings, prompt_cache) for model in self._models])

    async def stream(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        has_streamed = False

        def forward(kind: Literal["text", "thinking"], text: str) -> None:
            nonlocal has_streamed
            has_streamed = has_streamed or bool(text)
            on_delta(kind, text)

        count = len(self._models)
        errors: dict[int, ProviderError] = {}
        while len(errors) < count and not has_streamed:
            index = (request.attempt - 1 + len(errors)) % count
            try:
                return await self._models[index].stream(request, forward)
            except ProviderError as error:
                if not _passes_on(error, is_fallback=index > 0):
                    raise
                errors[index] = error
                name = name_of(self._models[index])
                logger.warning("Model %s failed (%s): %s", name, error.code, error.message)
        in_order = [errors[index] for index in sorted(errors)]
        raise _all_failed(in_order) if len(errors) == count else _broke_off(errors[index])


def _passes_on(error: ProviderError, is_fallback: bool) -> bool:
    """A request that the agent's own model refuses needs mending. A fallback's word isn't final."""
    if error.code is ErrorCode.PROVIDER_REPLAY_DIVERGED:
        return False
    return is_fallback or is_unavailable(error)


def _broke_off(error: ProviderError) -> ProviderError:
    """Asks for a new attempt. The wait that this provider named doesn't bind the next."""
    return ProviderError(error.message, error.code, retryable=True)


def _all_failed(errors: Sequence[ProviderError]) -> ProviderError:
    """Has the code of the most hopeful error: one that may pass, else one that can be mended."""
    passing = [error for error in errors if error.retryable]
    chosen = (passing or [error for error in errors if not is_unavailable(error)] or errors)[0]
    room = MAX_MESSAGE_LENGTH // len(errors) - 25
    said = " ".join(f"({number}) {error.message[:room]}" for number, error in enumerate(errors, 1))
    return ProviderError(
        f"All {len(errors)} models failed. {said}",
        chosen.code,
        retryable=chosen.retryable,
        retry_after=min((error.retry_after or 0 for error in passing), default=0) or None,
    )
