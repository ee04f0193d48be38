"""Reads a reply's token counts, and prices them by the list that comes with genai-prices."""

from contextlib import suppress
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from helix_temporal.core.messages import Usage


def usage_of(response: ModelResponse) -> Usage:
    """The reply's usage, at the prices of the model that actually answered."""
    cost = _cost(response)
    return Usage(
        requests=1,
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
        cache_read_tokens=response.usage.cache_read_tokens,
        cache_write_tokens=response.usage.cache_write_tokens,
        cost=cost or 0.0,
        unpriced_requests=int(cost is None),
    )


def preload_prices(model: Model[Any]) -> None:
    """Load the price list now. On first use, that would stall the event loop."""
    with suppress(Exception):
        ModelResponse(
            [],
            usage=RequestUsage(input_tokens=1, output_tokens=1),
            model_name=model.model_name,
            provider_name=model.system,
            provider_url=model.base_url,
        ).cost()


def _cost(response: ModelResponse) -> float | None:
    if response.usage.cost is not None:  # A gateway has said what it charged.
        return float(response.usage.cost)
    # An unknown model or odd counts raise, which must not lose a reply that has been paid for.
    with suppress(Exception):
        return float(response.cost().total_price)
    return None
