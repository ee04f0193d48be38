"""Evens out the differences between the servers that speak OpenAI's chat completions format.

`requests` adapts what is sent. What comes back goes through `events`, `chunks` and `calls`, in
that order, so that Pydantic AI reads a stream such as OpenAI itself would have sent.
"""

from functools import partial
from typing import Any, cast

from pydantic_ai.models import Model

from helix_temporal.models.views import view, with_members


def for_any_server(model: Model[Any]) -> Model[Any]:
    """`model`, with each chat completions model in it adapted. The original stays as it is."""
    return with_members(model, _adapted)


def _adapted(model: Model[Any]) -> Model[Any]:
    # Only `OpenAIChatModel` has this. Importing that class would load OpenAI's SDK for everyone.
    if hasattr(model, "streamed_response_cls"):
        from helix_temporal.models.chat_servers.requests import request_stream

        return view(model, request_stream=partial(request_stream, cast(Any, model)))
    return model
