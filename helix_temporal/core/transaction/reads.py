"""The reads that a rule can ask for, beyond the session record.

Rules do no I/O. A rule that asks for a read with no result yet is stopped by `ReadRequired`. The
transactor then fetches it, and runs the rule again from the start. A result can't go stale
unnoticed: logs never change, and a change to a side record moves its session's revision.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.head import StateRef
from helix_temporal.core.session.records import Log, RecordKind, SessionRecord


@dataclass(frozen=True)
class SessionRead:
    """Another session of the tree, or `None`."""

    session_id: str


@dataclass(frozen=True)
class RecordRead:
    """A side record, or `None`."""

    session_id: str
    kind: RecordKind
    model: type[Frozen]
    name: str


@dataclass(frozen=True)
class RecordsRead:
    """All the side records of one kind."""

    session_id: str
    kind: RecordKind
    model: type[Frozen]


@dataclass(frozen=True)
class EntriesRead:
    """A stretch of a log."""

    session_id: str
    log: Log
    model: type[Frozen]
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
    """The `Destination` of an agent's new runs, or `None` if no version serves it."""

    app: str
    agent: str
    origin: str | None
    """Where several programs have such an agent, the one to prefer."""


@dataclass(frozen=True)
class ManifestRead:
    """The name and the manifest of an app's current version, or `None` unless it is a named one."""

    app: str
    version: str | None = None
    """That of the run which asks. If it is the canary, the answer is the canary's."""


@dataclass(frozen=True)
class StreamedTextRead:
    """The text of the deltas of the session's live model attempt."""

    session_id: str
    session: SessionRecord = field(compare=False)


StoreRead: TypeAlias = SessionRead | RecordRead | RecordsRead | EntriesRead | BlobRead | StateRead
AppRead: TypeAlias = RouteRead | ManifestRead | StreamedTextRead
"""What lies outside the session tree. Only a caller that also starts workflows supplies it."""
Read: TypeAlias = StoreRead | AppRead


class ReadRequired(BaseException):
    """Stops a rule until `missing` are read. No `except Exception` can swallow it."""

    def __init__(self, missing: list[Read]) -> None:
        super().__init__(missing)
        self.missing = missing


class Reads(dict[Read, Any]):
    """The results of the reads made for one attempt at a commit.

    `is_absent` says which reads are known to find nothing. A rule isn't stopped for those.
    """

    def __init__(self, is_absent: Callable[[Read], bool] = lambda _: False) -> None:
        self._is_absent = is_absent

    def all(self, reads: Iterable[Read]) -> list[Any]:
        """The results of several reads. Those that are missing are fetched together."""
        reads = list(reads)
        if missing := [read for read in reads if read not in self]:
            if not all(map(self._is_absent, missing)):
                raise ReadRequired(missing)
            self.update(dict.fromkeys(missing))
        return [self[read] for read in reads]

    def one(self, read: Read) -> Any:
        """The result of one read."""
        return self.all([read])[0]

    @property
    def may_change(self) -> bool:
        """Whether any of them could have been written after the session record was read."""
        return any(isinstance(read, RecordRead | RecordsRead | SessionRead) for read in self)
