"""Holds JSON data to a schema that pydantic wrote."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic import TypeAdapter


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    with suppress(re.error):  # Pydantic's patterns are Rust's, and Python can't read them all.
        yield from Draft202012Validator.VALIDATORS["pattern"](validator, pattern, value, schema)


def _parses_as(kind: type) -> Callable[[object], bool]:
    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    return lambda value: not isinstance(value, str) or adapter.validate_python(value) is not None


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]
_FORMATS = FormatChecker()
for _name, _kind in {"date-time": datetime, "time": time, "duration": timedelta}.items():
    _FORMATS.checks(_name, ValueError)(_parses_as(_kind))


def misfit(schema: dict[str, Any], value: Any) -> str | None:
    """Where and how `value` doesn't fit, if it doesn't."""
    problem = best_match(_Validator(schema, format_checker=_FORMATS).iter_errors(value))
    return f"at {problem.json_path}: {problem.message[-300:]}" if problem else None
