"""Reads what Temporal's decorators record, for which it has no public API. Tests pin the names."""

from collections.abc import Awaitable, Callable, Iterable

from temporalio import activity, workflow
from temporalio.exceptions import TemporalError

from helix_temporal.core.activity_payloads import Wire
from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.redaction import describe
from helix_workflows.temporal.scheduler import TemporalScheduler


def workflow_name(candidate: type) -> str | None:
    """The name of a `@workflow.defn` class, or None for any other class."""
    definition = workflow._Definition.from_class(candidate)
    return definition.name if definition else None


def by_workflow_name(classes: Iterable[type]) -> dict[str, type]:
    """The `@workflow.defn` classes among `classes`, by name."""
    return {name: kind for kind in classes if (name := workflow_name(kind))}


def is_activity(function: Callable[..., object]) -> bool:
    """Whether `function` has `@activity.defn`."""
    return activity._Definition.from_callable(function) is not None


def own_loop(kind: type) -> tuple[str, Callable[[Wire], Awaitable[Wire]]]:
    """A workflow class's name, and a function with which the in-process runner runs it."""
    definition = workflow._Definition.from_class(kind) if isinstance(kind, type) else None
    if definition is None:
        raise InvalidInputError(f"workflows= takes classes with @workflow.defn, not {kind!r}.")
    takes_input = hasattr(kind.__init__, "__temporal_workflow_init")  # type: ignore[misc]

    async def run(wire: Wire) -> Wire:
        try:
            return await definition.run_fn(kind(wire) if takes_input else kind(), wire)
        except TemporalError as error:
            if failure := TemporalScheduler().failure_of(error):
                raise HelixError(failure.message, failure.code) from None
            raise HelixError(
                f"The workflow {definition.name!r} calls on Temporal itself, which the in-process "
                f"runner lacks. Test it with `local`. {describe(error)}",
                ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
            ) from None

    return definition.name or "", run
