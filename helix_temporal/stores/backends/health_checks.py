"""What a built-in backend can say about its database before it is opened."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. Unless it is `ok`, `detail` says what to change."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str


@dataclass(frozen=True)
class HealthReport:
    """A database's format, and how well its settings keep what is committed."""

    found: int
    """The format of the data, or 0 where there is none yet."""
    known: int
    """The format that this release writes."""
    findings: tuple[Finding, ...] = ()


@runtime_checkable
class HealthCheckable(Protocol):
    """A backend whose data outlives a release."""

    async def check_health(self) -> HealthReport:
        """Look, over a connection of its own, and change nothing."""
