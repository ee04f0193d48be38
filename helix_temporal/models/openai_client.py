"""An OpenAI client that builds long requests faster.

The SDK transforms each message by its type, which is half the cost of a long request and changes
nothing in plain JSON data. It skips that for `extra_body`, so the messages are passed there.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from openai import AsyncOpenAI
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.resources.responses import AsyncResponses

from helix_temporal.models.plain_data import is_plain


class _Responses(AsyncResponses):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_as_extra_body("input", arguments))


class _Completions(AsyncCompletions):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_as_extra_body("messages", arguments))


class LongHistoryClient(AsyncOpenAI):
    """Sends the same bytes as `AsyncOpenAI`."""

    @cached_property
    def responses(self) -> AsyncResponses:
        return _Responses(self)

    @cached_property
    def chat(self) -> AsyncChat:
        chat = AsyncChat(self)
        chat.completions = _Completions(self)  # type: ignore[misc]  # A cached property.
        return chat


def _as_extra_body(field: str, arguments: dict[str, Any]) -> dict[str, Any]:
    messages, extra = arguments.get(field), arguments.get("extra_body") or {}
    if not (isinstance(messages, list) and isinstance(extra, Mapping) and is_plain(messages)):
        return arguments
    # The empty list keeps the field's place among the others.
    return arguments | {field: [], "extra_body": {field: messages, **extra}}
