"""Typed reads and commits over a backend's bytes."""

import asyncio
import json
import logging
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypeVar, overload
from uuid import uuid4
from weakref import WeakValueDictionary

from helix_temporal.awaiting import settled
from helix_temporal.core import previews
from helix_temporal.core.commit import Commit
from helix_temporal.core.data import Frozen, decode, encode
from helix_temporal.core.errors import (
    ErrorCode,
    HelixError,
    InvalidInputError,
    InvalidStoredStateError,
    SessionNotFoundError,
    StoreUnavailableError,
)
from helix_temporal.core.messages import Content
from helix_temporal.core.records import FORMAT, Log, SessionRecord, Side
from helix_temporal.core.secrets import describe
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend, Delete, Index, Put, Stored, Stream
from helix_temporal.stores.migrations import refuse_newer

logger = logging.getLogger("helix.store")

T = TypeVar("T")
F = TypeVar("F", bound=Frozen)
C = TypeVar("C", bound=Content)

Owner: TypeAlias = tuple[str, str]
"""An app and an agent."""

COMMIT_ATTEMPTS = 200


async def guarded(call: Awaitable[T]) -> T:
    """Await a backend's call. Whatever its driver raises becomes our one retryable error."""
    try:
        return await call
    except HelixError:
        raise
    except Exception as error:
        raise StoreUnavailableError(f"The store did not answer: {describe(error)}") from None


class Ledger:
    """Runs a rule against the latest record, again and again until its commit lands."""

    def __init__(self, backend: Backend, stream: Stream) -> None:
        self.backend = backend
        self.stream = stream
        self.clock: Callable[[], datetime] = lambda: datetime.now(UTC)
        self._turnstiles: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def find(self, session_id: str) -> SessionRecord | None:
        """A session's record, if there is one."""
        if not isinstance(session_id, str):
            raise InvalidInputError(f"A session id must be a string, not {session_id!r}.")
        stored = await guarded(self.backend.load(keys.session_key(session_id)))
        return parse_session(stored.record, f"Session {session_id!r}") if stored else None

    async def load(self, session_id: str) -> SessionRecord:
        """A session's record."""
        if session := await self.find(session_id):
            return session
        raise SessionNotFoundError(f"There is no session {session_id!r}.")

    def blank(self, session_id: str, app: str, agent: str) -> SessionRecord:
        """The record of a session that is yet to be created."""
        now = self.clock()
        return SessionRecord(
            id=session_id,
            incarnation=uuid4().hex[:12],
            app=app,
            agent=agent,
            created_at=now,
            updated_at=now,
        )

    @overload
    async def commit(
        self,
        session_id: str,
        rule: Callable[[Commit], Awaitable[T]],
        *,
        create: Owner | None = None,
    ) -> T: ...
    @overload
    async def commit(
        self, session_id: str, rule: Callable[[Commit], T], *, create: Owner | None = None
    ) -> T: ...
    async def commit(
        self, session_id: str, rule: Callable[[Commit], Any], *, create: Owner | None = None
    ) -> Any:
        """Apply `rule`. With `create`, a missing session starts out blank.

        A rule may read side records first: any change to them moves the revision.
        """
        # Writers in this process take turns, which is cheaper than losing races to one another.
        async with self._turnstiles.setdefault(session_id, asyncio.Lock()):
            for attempt in range(COMMIT_ATTEMPTS):
                if create:
                    session = await self.find(session_id) or self.blank(session_id, *create)
                else:
                    session = await self.load(session_id)
                commit = Commit(session, self.clock())
                value = await settled(rule(commit))
                if commit.is_empty or await self.apply([commit]):
                    return value
                await asyncio.sleep(random.uniform(0, min(0.002 * attempt, 0.05)))
        raise HelixError(
            f"Session {session_id!r} has too many writers at once. Try again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
            retryable=True,
        )

    async def apply(self, commits: Sequence[Commit]) -> bool:
        """Write the drafts of one tree together. False if any of their sessions has moved on."""
        writes = [_write_of(commit) for commit in commits]
        if not await guarded(self.backend.commit(writes)):
            return False
        for commit, write in zip(commits, writes, strict=True):
            if commit.deletes:
                await self._quietly(self.stream.drop_deltas(keys.deltas_key(commit.session)))
            if commit.deletes or commit.entries:
                await self.wake(write.key)
            if commit.deletes or commit.session.version != commit.before.version:
                await self.wake(keys.status_topic(commit.session.id))
        return True

    async def wake(self, topic: str) -> None:
        """Send a wake-up. If it is lost, its watchers only find out later."""
        await self._quietly(self.stream.wake(topic))

    async def entries(
        self, session: SessionRecord, log: Log, kind: type[F], start: int, stop: int
    ) -> list[F]:
        """A stretch of a log, whole."""
        found = await guarded(self.backend.read_log(keys.session_key(session.id), log, start, stop))
        if len(found) != stop - start:
            raise InvalidStoredStateError(
                f"Session {session.id!r} has {len(found)} of its {stop - start} {log} from "
                f"position {start}. Something other than Helix has changed the store."
            )
        return [_parse(kind, data, f"An entry in the {log} of {session.id!r}") for data in found]

    async def record(self, session_id: str, side: Side, kind: type[F], name: str) -> F | None:
        """One side record."""
        found = await self.raw_records(session_id, side, [name])
        return _parse(kind, found[name], f"The {side} record {name!r}") if found else None

    async def records(self, session_id: str, side: Side, kind: type[F]) -> list[F]:
        """All the side records of one kind, in no order."""
        found = await guarded(self.backend.list_records(keys.session_key(session_id), side))
        return [_parse(kind, data, f"The {side} record {name!r}") for name, data in found.items()]

    async def raw_records(
        self, session_id: str, side: Side, names: Iterable[str]
    ) -> dict[str, bytes]:
        """Those of the named side records that exist, unparsed."""
        wanted = {keys.escape(name): name for name in names}
        if not wanted:
            return {}
        key = keys.session_key(session_id)
        found = await guarded(self.backend.get_records(key, side, list(wanted)))
        return {wanted[name]: data for name, data in found.items()}

    async def blobs(self, session_id: str, digests: Sequence[str]) -> dict[str, bytes]:
        """Blobs, each checked against its digest."""
        found = await self.raw_records(session_id, Side.BLOB, digests)
        for digest in dict.fromkeys(digests):
            if digest not in found or previews.digest_of(found[digest]) != digest:
                raise InvalidStoredStateError(
                    f"Blob {digest} of session {session_id!r} is missing or damaged."
                )
        return found

    async def whole(self, session_id: str, part: C) -> C:
        """`part`, or what it is a preview of."""
        blobs = await self.blobs(session_id, [part.ref.digest] if part.ref else [])
        return previews.restore_part(part, blobs)

    @staticmethod
    async def _quietly(call: Awaitable[None]) -> None:
        try:
            await guarded(call)
        except StoreUnavailableError as error:
            logger.debug("The stream is unavailable: %s", error)


def parse_session(data: bytes, what: str = "A session") -> SessionRecord:
    """Read a session's record, unless a later release wrote it."""
    try:
        fields = json.loads(data)
        refuse_newer(what, fields["format"], FORMAT)
        return SessionRecord.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidStoredStateError(f"{what} has a record that doesn't parse.") from None


def _parse(kind: type[F], data: bytes, what: str) -> F:
    try:
        return decode(kind, data)
    except (ValueError, TypeError):
        raise InvalidStoredStateError(f"{what} doesn't parse.") from None


def _write_of(commit: Commit) -> Put | Delete:
    key, before = keys.session_key(commit.session.id), commit.before
    if commit.deletes:
        return Delete(key, keys.revision(before))
    session = commit.seal()
    return Put(
        key=key,
        expected=keys.revision(before) if before.revision else None,
        stored=Stored(keys.revision(session), encode(session)),
        index=Index(
            app=keys.escape(session.app),
            agent=keys.escape(session.agent),
            status=session.status.value,
            position=keys.position(session),
            updated_at=keys.microseconds(session.updated_at),
            due_at=keys.microseconds(session.due_at) if session.due_at else None,
        ),
        entries=[(log.value, position, encode(entry)) for log, position, entry in commit.entries],
        records=[
            *(
                (side.value, keys.escape(name), None if record is None else encode(record))
                for (side, name), record in commit.records.items()
            ),
            *((Side.BLOB.value, digest, data) for digest, data in commit.blobs.items()),
        ],
    )
