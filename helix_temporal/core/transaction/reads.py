"""What a rule needs to know beyond the session record.

Rules do no I/O. One that asks for a fact that isn't there yet is abandoned with `UnreadError`, and
the ledger reads the fact and runs the rule again. A fact can't go stale unnoticed: logs never
change, and a change to a side record moves its session's revision.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.head import StateRef
from helix_temporal.core.session.records import Log, Side


@dataclass(frozen=True)
class SessionNeed:
    """Another session of the tree, or `None`."""

    session_id: str


@dataclass(frozen=True)
class RecordNeed:
    """A side record, or `None`."""

    session_id: str
    side: Side
    kind: type[Frozen]
    name: str


@dataclass(frozen=True)
class RecordsNeed:
    """All the side records of one kind."""

    session_id: str
    side: Side
    kind: type[Frozen]


@dataclass(frozen=True)
class EntriesNeed:
    """A stretch of a log."""

    session_id: str
    log: Log
    kind: type[Frozen]
    start: int
    stop: int


@dataclass(frozen=True)
class BlobNeed:
    """A blob's bytes."""

    session_id: str
    digest: str


@dataclass(frozen=True)
class StateNeed:
    """A state, with its patches applied."""

    session_id: str
    ref: StateRef | None


@dataclass(frozen=True)
class RouteNeed:
    """Where a new run of an agent goes, or `None` if no version serves it."""

    app: str
    agent: str
    origin: str | None
    """Where several programs have such an agent, the one to prefer."""


Need: TypeAlias = (
    SessionNeed | RecordNeed | RecordsNeed | EntriesNeed | BlobNeed | StateNeed | RouteNeed
)


class UnreadError(Exception):
    """The rule can go on once these have been read."""

    def __init__(self, needs: list[Need]) -> None:
        super().__init__(needs)
        self.needs = needs


class Facts(dict[Need, Any]):
    """What has been read for one attempt at a commit."""

    def all(self, needs: Iterable[Need]) -> list[Any]:
        """The answers. Asking for several at once has them read together."""
        needs = list(needs)
        if unread := [need for need in needs if need not in self]:
            raise UnreadError(unread)
        return [self[need] for need in needs]

    @property
    def may_change(self) -> bool:
        """Whether any of them could have been written after the session record was read."""
        return any(isinstance(need, RecordNeed | RecordsNeed | SessionNeed) for need in self)

    def one(self, need: Need) -> Any:
        """The answer."""
        return self.all([need])[0]
