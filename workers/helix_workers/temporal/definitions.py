"""Reads what Temporal's decorators record on workflows and activities. It has no public API."""

from collections.abc import Callable

from temporalio import activity, workflow


def workflow_name(candidate: type) -> str | None:
    """The name of a `@workflow.defn` class, or None for any other class."""
    definition = workflow._Definition.from_class(candidate)
    return definition.name if definition else None


def is_activity(function: Callable[..., object]) -> bool:
    """Whether `function` has `@activity.defn`."""
    return activity._Definition.from_callable(function) is not None
