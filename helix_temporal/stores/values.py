"""Reads and changes the stored values that belong to no session."""

from collections.abc import Callable
from typing import TypeVar

from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.serialization import Frozen, decode, encode
from helix_temporal.stores.backend import Backend
from helix_temporal.stores.reader import map_backend_errors

F = TypeVar("F", bound=Frozen)


async def read_value(backend: Backend, name: str, default: F) -> F:
    """The value with this name, or `default` if there is none."""
    return _parse(name, await map_backend_errors(backend.get_value(name)), default)


async def change_value(backend: Backend, name: str, default: F, change: Callable[[F], F]) -> F:
    """Change a value by compare-and-set, and give the new one. The default is not stored."""
    while True:
        old = await map_backend_errors(backend.get_value(name))
        value = change(_parse(name, old, default))
        new = None if value == default else encode(value)
        if new == old or await map_backend_errors(backend.swap_value(name, old, new)):
            return value


def _parse(name: str, data: bytes | None, default: F) -> F:
    try:
        return default if data is None else decode(type(default), data)
    except ValueError:
        raise InvalidStoredStateError(f"The stored value {name} doesn't parse.") from None
