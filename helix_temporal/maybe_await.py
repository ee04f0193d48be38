"""For callbacks that may be plain or async."""

from collections.abc import Awaitable
from inspect import isawaitable
from typing import TypeVar

T = TypeVar("T")


async def maybe_await(value: Awaitable[T] | T) -> T:
    """`value`, awaited if it has to be."""
    return await value if isawaitable(value) else value
