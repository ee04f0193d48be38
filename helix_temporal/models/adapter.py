"""A Helix `Model` on top of Pydantic AI's model layer."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from copy import copy
from operator import attrgetter
from typing import Any, cast

from pydantic_ai import direct, messages as ai, models
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.tools import ToolDefinition

from helix_temporal.core.errors import HelixError, ProviderError
from helix_temporal.core.serialization import well_formed
from helix_temporal.models import bedrock, native_tools
from helix_temporal.models.background_loop import run_in_background
from helix_temporal.models.chat_servers import for_any_server
from helix_temporal.models.credentials import secrets_of
from helix_temporal.models.failures import StreamEndedEarlyError, provider_error, quotable
from helix_temporal.models.file_limits import FileLimits
from helix_temporal.models.finish_reason import check_not_interrupted, ended_early, stop_of
from helix_temporal.models.forcing import refuses_forcing, unforced
from helix_temporal.models.history import conversation
from helix_temporal.models.interface import (
    Asked,
    Model,
    ModelChoice,
    ModelReply,
    ModelRequest,
    OnDelta,
    name_of,
)
from helix_temporal.models.lookup import look_up, second_instance
from helix_temporal.models.replies import sendable, store
from helix_temporal.models.request_gate import request_gate
from helix_temporal.models.settings import RequestSettings
from helix_temporal.models.stream_events import Forwarder
from helix_temporal.models.turns import fitted
from helix_temporal.models.usage import preload_prices, usage_of
from helix_temporal.models.views import with_members

LONG_HISTORY = 250
"""From this many messages on, a request is built off the caller's event loop where possible."""


class PydanticAIModel(Model):
    """Wraps the Pydantic AI model that `choice` is or names, and never changes it.

    An HTTP client belongs to one event loop, so the background loop gets a second instance.
    """

    def __init__(self, choice: ModelChoice) -> None:
        self.name = name_of(choice)
        self._model = look_up(choice)
        self._background_model = second_instance(choice, self._model)
        self._members = list(_members(self._model))
        self._providers = {member.system for member in self._members}
        self._file_limits = FileLimits.of(self._members)
        self._streams = all(_can_stream(member) for member in self._members)
        self._prepares = any(_needs_preparing(member) for member in self._members)
        self._settings = RequestSettings(self.name, self._members)
        self._on_bedrock = [member for member in self._members if bedrock.is_bedrock(member)]
        for member in self._on_bedrock:
            bedrock.turn_off_retries(member)
        for member in self._members:
            _preload(member)
            preload_prices(member)

    def configured(self, settings: Mapping[str, Any], prompt_cache: bool) -> Model:
        """Raises `InvalidInputError` for a setting that the model doesn't have."""
        if not settings and not prompt_cache:
            return self
        model = copy(self)
        model._settings = self._settings.with_options(settings, prompt_cache)
        return model

    def check_native_tools(self, tools: Sequence[AbstractNativeTool]) -> None:
        for member in self._members:
            native_tools.check_support(member, tools)

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Pydantic AI closes a client that it made, and makes another for any later use."""
        second = self._background_model
        async with self._model, second.in_use() if second else nullcontext():
            yield

    async def stream(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Make one request, and another if the provider names a limit on files that it passed."""
        limits = self._file_limits
        try:
            return await self._reply(request, on_delta)
        except ProviderError as error:
            if not (stricter := limits.after_refusal(error.message, request.messages)):
                raise
        self._file_limits = stricter
        await request_gate.get().send_again()
        return await self.stream(request, on_delta)

    async def _reply(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        try:
            with bedrock.one_request() if self._on_bedrock else nullcontext():
                try:
                    response = await self._request(request, on_delta)
                except Exception as error:
                    if not (request.force and refuses_forcing(error)):
                        raise
                    await request_gate.get().send_again()
                    request = unforced(request)
                    response = await self._request(request, on_delta)
            response = native_tools.with_offered(response, request.native_tools)
            check_not_interrupted(response, request.attempt)
            stop, detail = stop_of(response)
            detail = detail and quotable(detail, self._secrets(request))
            asked = self._asked(request, response)
            return ModelReply(store(response), stop, detail, usage_of(response), asked=asked)
        except HelixError:
            raise
        except Exception as error:
            failure = provider_error(error, self.name, self._secrets(request))
        # Raised outside `except`, so the SDK's exception, which holds the key, isn't chained to it.
        raise failure

    def _asked(self, request: ModelRequest, response: ai.ModelResponse) -> Asked:
        name, own = self.name, self._members[0].settings
        if len(self._members) > 1:  # A `FallbackModel` doesn't tell which of them has answered.
            said = response.model_name or ""
            alike = (m for m in self._members if said.startswith(m.model_name))
            member = max(alike, key=lambda m: len(m.model_name), default=None)
            name = name_of(member) if member else f"{response.provider_name}:{said}"
            own = member.settings if member else None
        cache = {"cache": True} if self._settings.prompt_cache else {}
        return Asked(name, {**cache, **(own or {}), **self._settings.chosen}, request)

    async def _request(self, request: ModelRequest, on_delta: OnDelta) -> ai.ModelResponse:
        if self._on_bedrock:
            request = bedrock.with_a_tool(request)
        if len(request.messages) < LONG_HISTORY:
            return await self._send(self._model, self._convert(request), request, on_delta)
        if background_model := self._background_model:

            async def send(on_delta: OnDelta) -> ai.ModelResponse:
                cached = self._convert(request, shared=True)
                return await self._send(_for_long(background_model()), cached, request, on_delta)

            return await run_in_background(send, on_delta)
        # Any other object may run code of the user's, which could change the cached messages.
        shared = _is_stock_anthropic(self._model)
        messages = await asyncio.to_thread(self._convert, request, shared=shared)
        return await self._send(with_members(self._model, _for_long), messages, request, on_delta)

    def _convert(self, request: ModelRequest, *, shared: bool = False) -> list[ai.ModelMessage]:
        rows = self._file_limits.fit(request.messages)
        turns = conversation(rows, shared=shared, providers=self._providers)
        turns = fitted(native_tools.paired(turns, request.native_tools), self._members)
        if self._prepares:
            return self._model.prepare_messages(turns, _parameters(request))
        return turns

    async def _send(
        self,
        model: models.Model[Any],
        messages: list[ai.ModelMessage],
        request: ModelRequest,
        on_delta: OnDelta,
    ) -> ai.ModelResponse:
        settings = self._settings.for_request(request)
        options: dict[str, Any] = {
            "model_request_parameters": _parameters(request),
            "model_settings": native_tools.with_betas(settings, messages, self._members),
        }
        forward = Forwarder(on_delta).forward
        if not self._streams:
            response = await direct.model_request(model, messages, **options)
            for index, part in enumerate(response.parts):
                forward(index, part)
            return response
        async with direct.model_request_stream(
            for_any_server(model), messages, **options
        ) as stream:
            native_tools.keep_every_call(stream)
            async for event in stream:
                if isinstance(event, ai.PartStartEvent):
                    forward(event.index, event.part)
                elif isinstance(event, ai.PartDeltaEvent):
                    forward(event.index, event.delta)
        response = stream.get()
        if ended_early(stream, response):
            raise StreamEndedEarlyError
        return response

    def _secrets(self, request: ModelRequest) -> list[str]:
        headers = self._settings.chosen.get("extra_headers")
        keys = [secret for member in self._members for secret in secrets_of(member, headers)]
        return [*keys, *native_tools.secrets_in(request.native_tools)]


def _parameters(request: ModelRequest) -> models.ModelRequestParameters:
    instructions = well_formed(request.instructions)
    tools = [
        ToolDefinition(
            name=tool.name,
            description=well_formed(tool.description),
            parameters_json_schema=sendable(tool.parameters),
            kind="output" if tool.name == request.force else "function",
        )
        for tool in request.tools
    ]
    # A forced tool goes as an output tool: a model that can't be forced is then asked to call it.
    return models.ModelRequestParameters(
        instruction_parts=[ai.InstructionPart(instructions)] if instructions.strip() else None,
        function_tools=[tool for tool in tools if tool.kind == "function"],
        native_tools=list(request.native_tools),
        output_tools=[tool for tool in tools if tool.kind == "output"],
        output_mode="tool" if request.force else "text",
        allow_text_output=not request.force,
    )


def _members(model: models.Model[Any]) -> Iterator[models.Model[Any]]:
    """The models that make the requests, behind any wrappers and fallbacks."""
    if isinstance(model, WrapperModel):
        yield from _members(model.wrapped)
    elif isinstance(model, FallbackModel):
        for candidate in model.models:
            yield from _members(candidate)
    else:
        yield model


def _for_long(model: models.Model[Any]) -> models.Model[Any]:
    """`model`, adapted to long histories if we know how."""
    if not _is_stock_anthropic(model):
        return model
    from helix_temporal.models.anthropic_requests import building_in_background

    return building_in_background(cast(Any, model))


def _is_stock_anthropic(model: models.Model[Any]) -> bool:
    """Whether it is no subclass. Importing the class would load Anthropic's SDK for everyone."""
    return type(model).__module__ == "pydantic_ai.models.anthropic"


def _can_stream(model: models.Model[Any]) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not models.Model.request_stream


def _needs_preparing(model: models.Model[Any]) -> bool:
    """Whether the provider needs `prepare_messages`. Others skip it, as it adds its own text."""
    profile = model.profile
    return bool(profile.get("tool_call_id_length") or profile.get("needs_json_string_tool_returns"))


def _preload(model: models.Model[Any]) -> None:
    """Import the SDK's endpoints now. On first use, that would stall the event loop."""
    for endpoint in ("responses", "chat.completions", "beta.messages"):
        with suppress(AttributeError):
            attrgetter(f"provider.client.{endpoint}")(model)
