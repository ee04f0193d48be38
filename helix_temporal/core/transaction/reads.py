"""What a rule needs to know beyond the session record.

Rules do no I/O. One that asks for a fact that isn't there yet is abandoned with `ReadRequired`, and
the ledger reads the fact and runs the rule again. A fact can't go stale unnoticed: logs never
change, and a change to a side record moves its session's revision.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.head import StateRef
from helix_temporal.core.session.records import Log, RecordKind


@dataclass(frozen=True)
class SessionRead:
    """Another session of the tree, or `None`."""

    session_id: str


@dataclass(frozen=True)
class RecordRead:
    """A side record, or `None`."""

    session_id: str
    side: RecordKind
    kind: type[Frozen]
    name: str


@dataclass(frozen=True)
class RecordsRead:
    """All the side records of one kind."""

    session_id: str
    side: RecordKind
    kind: type[Frozen]


@dataclass(frozen=True)
class EntriesRead:
    """A stretch of a log."""

    session_id: str
    log: Log
    kind: type[Frozen]
    start: int
    stop: int


@dataclass(frozen=True)
class BlobRead:
    """A blob's bytes."""

    session_id: str
    digest: str


@dataclass(frozen=True)
class StateRead:
    """A state, with its patches applied."""

    session_id: str
    ref: StateRef | None


@dataclass(frozen=True)
class RouteRead:
    """Where a new run of an agent goes, or `None` if no version serves it."""

    app: str
    agent: str
    origin: str | None
    """Where several programs have such an agent, the one to prefer."""


Read: TypeAlias = (
    SessionRead | RecordRead | RecordsRead | EntriesRead | BlobRead | StateRead | RouteRead
)


class ReadRequired(BaseException):
    """The rule can go on once these have been read."""

    def __init__(self, missing: list[Read]) -> None:
        super().__init__(missing)
        self.needs = missing


class Reads(dict[Read, Any]):
    """What has been read for one attempt at a commit."""

    def all(self, missing: Iterable[Read]) -> list[Any]:
        """The answers. Asking for several at once has them read together."""
        missing = list(missing)
        if unread := [need for need in missing if need not in self]:
            raise ReadRequired(unread)
        return [self[need] for need in missing]

    @property
    def may_change(self) -> bool:
        """Whether any of them could have been written after the session record was read."""
        return any(isinstance(need, RecordRead | RecordsRead | SessionRead) for need in self)

    def one(self, need: Read) -> Any:
        """The answer."""
        return self.all([need])[0]
