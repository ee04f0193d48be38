"""Checks an agent's model settings, and adds Helix's own to them for each request."""

import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from typing import Any, Self, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai import models
from pydantic_ai.settings import ModelSettings

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.ids import short_hash
from helix_temporal.models.interface import ModelRequest


@dataclass(frozen=True)
class RequestSettings:
    """The settings that go with each request, and override a model object's own."""

    model: str
    members: Sequence[models.Model[Any]]
    """The models that make the requests: several, for a `FallbackModel`."""
    chosen: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The agent's `model_settings`."""
    prompt_cache: bool = False

    def with_options(self, settings: Mapping[str, Any], prompt_cache: bool) -> Self:
        """A copy with an agent's options added. Raises `InvalidInputError`."""
        known = {name for member in self.members for name in _names_for(member)}
        for name in settings:
            _check_name(name, known, self.model)
        checked = {name: _checked(name, value) for name, value in settings.items()}
        return replace(
            self, chosen={**self.chosen, **checked}, prompt_cache=self.prompt_cache or prompt_cache
        )

    def for_request(self, request: ModelRequest) -> ModelSettings:
        """The settings to send `request` with."""
        # By default, a `FallbackModel` adds a paragraph about `<system>` blocks to the prompt.
        defaults: dict[str, Any] = {"framing_announcement": "never"}
        if self.prompt_cache:
            defaults["cache"] = True
            # Other servers that speak OpenAI's formats may refuse a field that they don't know.
            if request.session_id and all(m.system in ("openai", "azure") for m in self.members):
                defaults["openai_prompt_cache_key"] = short_hash(request.session_id, 32)
        own = {name for member in self.members for name in member.settings or {}}
        settings = {name: value for name, value in defaults.items() if name not in own}
        settings.update(self.chosen)
        if any("max_retries" not in member.unsupported_settings for member in self.members):
            settings["max_retries"] = 0
        if request.force:
            settings["tool_choice"] = "none"
        return cast(ModelSettings, settings)


def _names_for(model: models.Model[Any]) -> set[str]:
    """The settings that a model takes, from the `...ModelSettings` classes in its module."""
    modules = {".".join(kind.__module__.split(".")[:3]) for kind in type(model).__mro__}
    modules.add(type(model).__module__)
    return {
        setting
        for module in modules & sys.modules.keys()
        for name, declared in list(vars(sys.modules[module]).items())
        if name.endswith("ModelSettings")
        for setting in getattr(declared, "__optional_keys__", ())
    } | ModelSettings.__optional_keys__


def _check_name(name: object, known: set[str], model: str) -> None:
    if name == "max_retries":
        raise InvalidInputError(
            "Helix does the retrying, so model_settings can't have 'max_retries'. "
            "Give the worker Timing(model_attempts=...)."
        )
    # Another provider's setting may be meant for a fallback, which checks it.
    others = _providers() - {setting.partition("_")[0] for setting in known}
    prefix, _, rest = str(name).partition("_")
    if name in known or (rest and prefix in others):
        return
    close = get_close_matches(str(name), known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Send other fields in 'extra_body'."
    raise InvalidInputError(f"Model {model} has no setting {name!r}. {advice}")


def _checked(name: str, value: Any) -> Any:
    """Validate a setting that all providers share. A provider's own is passed on unchecked."""
    # The class of a `timeout` object depends on the SDK.
    is_opaque = name == "timeout" and not isinstance(value, str)
    if is_opaque or name not in ModelSettings.__optional_keys__:
        return value
    kind = get_type_hints(ModelSettings)[name]
    # In a tuple, since a type with a configuration of its own can't be given another.
    adapter = TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
    try:
        return adapter.validate_python((value,))[0]
    except ValidationError as error:
        wanted = "; ".join(dict.fromkeys(each["msg"] for each in error.errors()))
    # Raised outside `except`, since Pydantic's error quotes the value, which may be a key.
    raise InvalidInputError(f"The model setting {name!r} has a wrong value. {wanted}.")


@cache
def _providers() -> frozenset[str]:
    return frozenset(module.name for module in pkgutil.iter_modules(models.__path__))
