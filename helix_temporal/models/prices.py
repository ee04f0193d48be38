"""A price that the application states for a model."""

import asyncio
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import Usage
from helix_temporal.core.serialization import replace
from helix_temporal.models.interface import (
    Model,
    ModelChoice,
    ModelReply,
    ModelRequest,
    OnDelta,
    name_of,
)
from helix_temporal.models.resolve import resolve_model


def priced(
    model: ModelChoice,
    *,
    input: float,
    output: float,
    cache_read: float | None = None,
    cache_write: float | None = None,
) -> Model:
    """`model` at these prices, in US dollars a million tokens. Cache prices default to `input`."""
    read, write = (input if rate is None else rate for rate in (cache_read, cache_write))
    return _Priced(model, _Price(input, output, read, write))


@dataclasses.dataclass(frozen=True)
class _Price:
    input: float
    output: float
    cache_read: float
    cache_write: float

    def __post_init__(self) -> None:
        for name, rate in vars(self).items():
            if type(rate) not in (int, float) or not 0 <= rate < math.inf:
                raise InvalidInputError(
                    f"The {name} price must be a number of dollars, zero or more, not {rate!r}."
                )

    def applied_to(self, usage: Usage) -> Usage:
        if not usage.total_tokens and (self.input or self.output):
            return replace(usage, cost=0.0, unpriced_requests=1)  # The counts never came.
        uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        millionths = (
            uncached * self.input
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
            + usage.output_tokens * self.output
        )
        return replace(usage, cost=round(millionths / 1_000_000, 12), unpriced_requests=0)


class _Priced(Model):
    def __init__(self, model: ModelChoice, price: _Price) -> None:
        self.name = self.model_id = name_of(model)
        self._model = model
        self._price = price

    def configured(self, settings: Mapping[str, Any], prompt_cache: bool) -> Model:
        model = resolve_model(self._model, settings=settings, prompt_cache=prompt_cache)
        return _Priced(model, self._price)

    async def stream(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        if not isinstance(self._model, Model):  # Asked directly, and not by a worker.
            self._model = await asyncio.to_thread(resolve_model, self._model)
        reply = await self._model.stream(request, on_delta)
        return dataclasses.replace(reply, usage=self._price.applied_to(reply.usage))
