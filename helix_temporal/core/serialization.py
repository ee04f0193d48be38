"""Frozen models, and the JSON in which they are stored."""

import json
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """An immutable value."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


M = TypeVar("M", bound=BaseModel)

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()
_set = object.__setattr__


def replace(value: M, **changes: object) -> M:
    """Copy `value` with some fields changed. Pydantic would drop a misspelt one in silence."""
    fields = value.__dict__ | changes
    if len(fields) > len(value.__dict__):
        unknown = changes.keys() - value.__dict__.keys()
        raise TypeError(f"{type(value).__name__} has no field {min(unknown)!r}.")
    # This is `model_copy` at a third of the cost. A step makes over sixty copies.
    copy = object.__new__(type(value))
    extra, private = value.__pydantic_extra__, value.__pydantic_private__
    given = value.__pydantic_fields_set__  # A frozen model never changes it, so copies share it.
    _set(copy, "__dict__", fields)
    _set(copy, "__pydantic_fields_set__", given if changes.keys() <= given else {*given, *changes})
    _set(copy, "__pydantic_extra__", extra and dict(extra))
    _set(copy, "__pydantic_private__", private and dict(private))
    return copy


def to_bytes(text: str) -> bytes:
    """UTF-8, extended to the lone surrogates that a Python string may hold."""
    return text.encode("utf-8", "surrogatepass")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no wire format or terminal accepts, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: Any) -> str:
    """Compact JSON that keeps every character as it is."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode(value: BaseModel) -> bytes:
    """The stored form of a model."""
    try:
        data = value.__pydantic_serializer__.to_json(value, exclude_none=True)
    except ValueError:
        return _encode_slowly(value)
    return _encode_slowly(value) if _REPLACEMENT in data else data


def _encode_slowly(value: BaseModel) -> bytes:
    """Pydantic's own writer refuses a lone surrogate in a value, and replaces one in a key."""
    return to_bytes(
        json.dumps(
            value.model_dump(exclude_none=True),
            ensure_ascii=False,
            separators=(",", ":"),
            default=lambda moment: moment.isoformat(),
        )
    )


def decode(kind: type[M], data: bytes) -> M:
    """Read what `encode` wrote. Raises `ValueError` for anything else."""
    with suppress(ValueError):
        return kind.model_validate_json(data)
    try:
        return kind.model_validate(json.loads(data))  # It is slower, and takes lone surrogates.
    except RecursionError:
        raise ValueError("The data is nested too deeply.") from None
