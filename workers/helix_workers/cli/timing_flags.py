"""A flag for each field of `Timing`, for the commands that run a worker."""

from dataclasses import Field, asdict, fields, make_dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from helix_activities import Timing
from helix_activities.runtime.timing import check_setting, number_type, variable_of


def _flag(setting: Field[Any]) -> tuple[str, Any, None]:
    def validate(_: object, value: float | None) -> None:
        if value is not None:
            check_setting(setting, value)

    default = "" if setting.default is None else f" Default: {setting.default:g}."
    described = setting.metadata["description"] + default
    parameter = Parameter(
        env_var=variable_of(setting),
        help=described,
        converter=lambda _, tokens: number_type(setting)(tokens[0].value),  # Cyclopts would round.
        validator=validate,
    )
    return setting.name, Annotated[number_type(setting) | None, parameter], None


TimingFlags: Any = Parameter(name="*", group=Group("The worker's timing, in seconds", sort_key=3))(
    make_dataclass(
        "TimingFlags",
        map(_flag, fields(Timing)),
        namespace={"__module__": __name__},
        frozen=True,
        kw_only=True,
    )
)
"""Each field is `None` unless its flag or its variable is set."""

NO_TIMING_FLAGS = TimingFlags()


def timing_of(flags: TimingFlags, **defaults: Any) -> Timing:
    """The timing that `flags` give. One that is unset has its default."""
    given = {name: value for name, value in asdict(flags).items() if value is not None}
    return Timing(**defaults | given)
