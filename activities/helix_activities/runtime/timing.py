"""A worker's timing settings, and their `HELIX_` variables."""

import os
from dataclasses import Field, dataclass, field, fields
from typing import Any, get_args

from helix_temporal.core.errors import InvalidInputError

DAY = 24 * 60 * 60


def _setting(default: float | None, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Timing:
    """How long a worker waits, in seconds, and how often it tries.

    Each field is also a `HELIX_` variable and a flag, whose help is the field's description.
    """

    heartbeat_timeout: float = _setting(
        6.0, "The length of a worker's lease. After this much silence its work goes to another."
    )
    queue_timeout: float = _setting(
        30.0, "How long a call waits for a tool's task queue that has no worker."
    )
    model_attempts: int | None = _setting(
        None, "The most requests for one reply, the first included. Default: no limit."
    )
    retry_delay: float = _setting(
        0.5, "The wait before the second request. It doubles, up to about a minute."
    )
    grace: float = _setting(30.0, "How long a worker that is stopping lets its activities finish.")
    retry_timeout: float | None = _setting(
        None,
        "How long a run retries a provider that keeps failing. Default: an hour, unless the "
        "attempts are limited.",
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None and setting.default is None:
                continue
            if not isinstance(value, int | float) or not (value > 0 or setting.name == "grace"):
                raise InvalidInputError(f"{setting.name} must be above zero, not {value!r}.")
        # Each retry of a local activity adds to its workflow's history, which Temporal caps.
        if (self.retry_timeout or 0) > DAY:
            raise InvalidInputError(f"retry_timeout must be at most {DAY}, which is a day.")


def variable_of(setting: Field[Any]) -> str:
    """The name of the environment variable for a field of `Timing`."""
    return f"HELIX_{setting.name.upper()}"


def number_type(setting: Field[Any]) -> type[int] | type[float]:
    """Whether a field of `Timing` is a count or seconds."""
    return int if int in (setting.type, *get_args(setting.type)) else float


def check_setting(setting: Field[Any], value: float) -> None:
    """Raise `ValueError` for a value that a flag or a variable may not have."""
    if not 0 <= value <= DAY:
        raise ValueError(f"It must be between 0 and {DAY}.")
    try:
        given: dict[str, Any] = {setting.name: value}
        Timing(**given)
    except InvalidInputError as error:
        raise ValueError(error.message) from None


def timing_from_environment(**defaults: Any) -> Timing:
    """The timing that the `HELIX_` variables give. One that is unset has its default."""
    for setting in fields(Timing):
        if text := os.environ.get(variable := variable_of(setting)):
            try:
                defaults[setting.name] = value = number_type(setting)(text)
                check_setting(setting, value)
            except ValueError as error:
                raise InvalidInputError(f"{variable}={text!r} is not valid: {error}") from None
    return Timing(**defaults)
