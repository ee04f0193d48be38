"""Between an application's Python values and the JSON data that is stored and sent."""

from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from helix_temporal.core.data import to_json, well_formed
from helix_temporal.core.errors import InvalidInputError, LimitExceededError
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.secrets import describe

T = TypeVar("T")

MAX_PROBLEMS = 10


class Binary:
    """What is stored beside JSON data, and never in it."""


def to_data(what: str, value: object, limits: InputLimits, *, by_alias: bool = True) -> Any:
    """`value` as JSON data. It may hold whatever pydantic can write."""
    limits.check_nesting(what, value)
    try:
        data = _plain(value, by_alias)
    except RecursionError:
        raise LimitExceededError(f"{what} is nested far past the limit nesting.") from None
    except Exception as error:
        raise InvalidInputError(f"{what} can't be written as JSON. {describe(error)}") from None
    limits.check_nesting(what, data)
    return data


def from_data(adapter: TypeAdapter[T], data: Any, **options: Any) -> T:
    """The value that JSON `data` stands for. Raises `ValueError` with what is wrong."""
    text = to_json(data)
    try:
        # Pydantic's JSON parser refuses lone surrogates, and its Python mode refuses strict dates.
        if text == well_formed(text):
            return adapter.validate_json(text, **options)
        return adapter.validate_python(data, **options)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
            for problem in error.errors()[:MAX_PROBLEMS]
        ]
        raise ValueError("; ".join(problems)) from None
    except Exception as error:  # An application's validator may raise anything.
        raise ValueError(describe(error)) from None


def _plain(value: object, by_alias: bool) -> Any:
    # Strings and their containers are walked here, since pydantic would refuse lone surrogates.
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: _plain(item, by_alias) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, by_alias) for item in value]
    if isinstance(value, Binary):
        raise TypeError("Only a message or a tool body's result takes attachments, in a flat list.")
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=by_alias, round_trip=True, warnings=False)
    return to_jsonable_python(value, by_alias=by_alias)
