"""Replaces an object's attributes for one user of it, and for nobody else.

A model may be the application's own object, of its own subclass, inside wrappers that keep state.
Patching it would affect its other users, and a copy would keep that state from the application.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

T = TypeVar("T")


def view(original: T, **replaced: Any) -> T:
    """An object that shares every attribute with `original`, except for the `replaced` ones."""
    kind: type = type(original)
    seen: T = object.__new__(_with_slots(kind, *replaced))
    seen.__dict__ = original.__dict__
    for name, value in replaced.items():
        setattr(seen, name, value)
    return seen


def with_members(model: Model[Any], adapt: Callable[[Model[Any]], Model[Any]]) -> Model[Any]:
    """A view of `model`, with `adapt` applied to each model behind its wrappers and fallbacks."""
    if isinstance(model, WrapperModel):
        wrapped = with_members(model.wrapped, adapt)
        return model if wrapped is model.wrapped else view(model, wrapped=wrapped)
    if isinstance(model, FallbackModel):
        return view(model, models=[with_members(each, adapt) for each in model.models])
    return adapt(model)


@cache
def _with_slots(kind: type, *names: str) -> type[Any]:
    # A slot hides the property, method or entry in `__dict__` that has its name.
    return type(kind.__name__, (kind,), {"__slots__": names, "__module__": kind.__module__})
