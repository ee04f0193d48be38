"""Makes one streamed request, in the form that its server takes."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from pydantic_ai import exceptions, messages as ai
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openrouter import OpenRouterModel

from helix_temporal.models.chat_servers.call_ids import record_own_ids, with_own_ids
from helix_temporal.models.chat_servers.events import repairing
from helix_temporal.models.request_gate import request_gate
from helix_temporal.models.views import view

_TAKES_NEW_LIMIT = "openai_chat_supports_max_completion_tokens"
_OPENAI_HOST = re.compile(r"(.+\.)?(openai\.com|(openai|cognitiveservices)\.azure\.\w+)")
_UNKNOWN_FIELD = re.compile(
    r"unsupported|not supported|unknown|unrecognized|unexpected|extra|not (permitted|allowed)",
    re.IGNORECASE,
)
_ABOUT_IDS = re.compile(r"(call|use)s?[\W_\d]*ids?\b", re.IGNORECASE)

_takes_new_limit: dict[tuple[str, str], bool] = {}
"""What refusals have taught us, by base URL and model name."""


@asynccontextmanager
async def request_stream(
    model: OpenAIChatModel, messages: list[ai.ModelMessage], *arguments: Any, **options: Any
) -> AsyncIterator[StreamedResponse]:
    """`model.request_stream`. It asks again if the server refuses what we guessed about it."""
    server = model.base_url, model.model_name
    first_guess = new_limit = _takes_new_limit.get(server, _guess_limit(model))
    sent = with_own_ids(messages, *server)
    async with AsyncExitStack() as stack:
        while True:
            request = _adapted(model, new_limit).request_stream(sent, *arguments, **options)
            try:
                stream = await stack.enter_async_context(request)
                break
            except exceptions.ModelRequestRejectedError as error:
                if new_limit == first_guess and _refuses_limit(str(error), new_limit):
                    new_limit = not new_limit
                elif sent is not messages and _ABOUT_IDS.search(str(error)):
                    sent = messages
                else:
                    raise
            await request_gate.get().send_again()
        if new_limit != first_guess:
            _takes_new_limit[server] = new_limit
        yield stream
        record_own_ids(stream, model.model_name)


def _adapted(model: OpenAIChatModel, new_limit: bool) -> OpenAIChatModel:
    quirks = {_TAKES_NEW_LIMIT: new_limit, "openai_chat_streaming_repeats_usage_totals": True}
    client = repairing(model.client, is_openrouter=isinstance(model, OpenRouterModel))
    return view(model, client=client, profile={**model.profile, **quirks})


def _guess_limit(model: OpenAIChatModel) -> bool:
    """Whether to send `max_completion_tokens`, which many servers ignore, for `max_tokens`."""
    is_openai = _OPENAI_HOST.fullmatch(model.client.base_url.host)
    guess = is_openai or model.profile.get("openai_supports_reasoning")
    return bool(model.profile.get(_TAKES_NEW_LIMIT, guess))


def _refuses_limit(complaint: str, new_limit: bool) -> bool:
    field = "max_completion_tokens" if new_limit else "max_tokens"
    return field in complaint and _UNKNOWN_FIELD.search(complaint) is not None
