"""Reads a tool's parameters and description from its signature and docstring."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from helix_temporal.context import ToolContext
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.secrets import describe
from helix_temporal.values import from_data


class UntitledSchema(GenerateJsonSchema):
    """Titles only repeat the names, and the model pays for them."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@dataclass(frozen=True)
class Signature:
    """How to call a function with what a model wrote."""

    description: str
    schema: dict[str, Any]
    arguments: TypeAdapter[BaseModel]
    context: str | None
    """The parameter that takes the `ToolContext`."""
    state: Any
    """The context's type argument."""

    @property
    def wants_state(self) -> bool:
        """Whether the function can reach the state."""
        return self.context is not None and self.state not in (None, NoneType)

    def bind(self, data: Any) -> dict[str, Any]:
        """The function's keyword arguments. Raises `ValueError` with what is wrong."""
        given = from_data(self.arguments, data)
        fields = type(given).model_fields
        return {str(field.alias): getattr(given, name) for name, field in fields.items()}


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    """Inspect the function behind the tool `name`."""
    try:
        return _read(function)
    except Exception as error:
        problem = str(error) if isinstance(error, InvalidInputError) else describe(error)
        raise InvalidInputError(f"Tool {name!r} can't be described: {problem}") from None


def _read(function: Callable[..., Any]) -> Signature:
    documented, fixed = function, set[str]()
    while isinstance(documented, partial):
        fixed |= set(documented.keywords)
        documented = documented.func
    annotated = documented if inspect.isroutine(documented) else type(documented).__call__
    hints = get_type_hints(annotated, include_extras=True)
    docstring = docstring_parser.parse(inspect.getdoc(documented) or "")
    notes = {parameter.arg_name: parameter.description for parameter in docstring.params}

    fields: dict[str, Any] = {}
    context, state = None, Any
    for parameter in inspect.signature(function).parameters.values():
        hint = hints.get(parameter.name, Any)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInputError(f"its parameter `{parameter}` can't be passed by name.")
        if (get_origin(hint) or hint) is ToolContext:
            context, state = parameter.name, (*get_args(hint), Any)[0]
        elif parameter.name not in fixed:
            if note := notes.get(parameter.name):
                hint = Annotated[hint, Field(description=note)]
            default = ... if parameter.default is parameter.empty else parameter.default
            # Aliases let a parameter have a name that a pydantic field can't, such as `schema`.
            fields[f"field_{len(fields)}"] = (Annotated[hint, Field(alias=parameter.name)], default)

    model = create_model("arguments", __config__=ConfigDict(extra="forbid"), **fields)
    with warnings.catch_warnings(action="ignore"):  # A default that isn't JSON is just left out.
        schema = model.model_json_schema(schema_generator=UntitledSchema)
    del schema["title"]
    description = (docstring.description or "").strip()
    return Signature(description, schema, TypeAdapter(model), context, state)
