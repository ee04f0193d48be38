"""Builds a long Anthropic request on the background loop, and sends it from the caller's.

Pydantic AI maps the history, and the SDK copies and then encodes the result. None of the three
needs the HTTP client, so they can leave the loop that a model object's client belongs to.
"""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar, cast

from anthropic import AsyncAnthropic
from anthropic._models import FinalRequestOptions
from anthropic._utils._json import openapi_dumps
from pydantic_ai.models.anthropic import AnthropicModel

from helix_temporal.models.background_loop import run_in_background
from helix_temporal.models.plain_data import is_plain
from helix_temporal.models.views import view

T = TypeVar("T")

MESSAGES_AT_ONCE = 200
"""The JSON encoder holds the interpreter lock until it returns, so it gets a few at a time."""


def building_in_background(model: AnthropicModel) -> AnthropicModel:
    """A view of `model` that sends the same bytes, over the same connections."""
    client = model.client
    if type(client) is AsyncAnthropic:  # The clients for other clouds rewrite the body.
        client = client.with_options()
        client.__class__ = _Client  # Its own copies keep the class.
    prepare = partial(_in_background, model._prepare_messages_create)
    return view(model, client=client, _prepare_messages_create=prepare)


class _Client(AsyncAnthropic):
    async def _copy_and_prepare(self, options: FinalRequestOptions) -> FinalRequestOptions:
        return await _in_background(self._copied, options)

    async def _copied(self, options: FinalRequestOptions) -> FinalRequestOptions:
        """Plain messages aren't copied: so many new objects bring on a full garbage collection."""
        body, extra = options.json_data, options.extra_json or {}
        messages = body.get("messages") if isinstance(body, dict) else None
        if not (messages and is_plain(messages)) or "messages" in extra:
            return await super()._copy_and_prepare(options)
        rest = options.model_copy(update={"json_data": cast(Any, body) | {"messages": []}})
        copied = await super()._copy_and_prepare(rest)
        cast(Any, copied.json_data)["messages"] = messages
        return copied

    async def _prepare_options(self, options: FinalRequestOptions) -> FinalRequestOptions:
        """The SDK's last step before it encodes the body, so middleware has seen that as data."""
        options = await super()._prepare_options(options)
        if not isinstance(options.json_data, dict):
            return options
        content = await _in_background(_encode, options.json_data)
        return options.model_copy(update={"json_data": None, "content": content})


_Client.__name__ = AsyncAnthropic.__name__  # The SDK puts it in `User-Agent`.


def _in_background(
    function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any, **options: Any
) -> Awaitable[T]:
    return run_in_background(lambda _: function(*arguments, **options), lambda *_: None)


async def _encode(body: dict[str, Any]) -> bytes:
    """`openapi_dumps(body)`, in pieces."""
    fields = (b"%b:%b" % (openapi_dumps(name), _value(value)) for name, value in body.items())
    return b"{%b}" % b",".join(fields)


def _value(value: object) -> bytes:
    if not isinstance(value, list):
        return openapi_dumps(value)
    starts = range(0, len(value), MESSAGES_AT_ONCE)
    pieces = (openapi_dumps(value[start : start + MESSAGES_AT_ONCE])[1:-1] for start in starts)
    return b"[%b]" % b",".join(pieces)
