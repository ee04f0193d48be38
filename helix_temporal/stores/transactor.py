"""Runs a rule against the latest record, again and again until its commit lands."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypeVar, overload
from uuid import uuid4
from weakref import WeakValueDictionary

from helix_temporal import tracing
from helix_temporal.core.errors import (
    ErrorCode,
    HelixError,
    StoreUnavailableError,
)
from helix_temporal.core.ids import tree_of
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.rules.propagation import conclude
from helix_temporal.core.serialization import encode
from helix_temporal.core.session.records import Route, SessionRecord, Side
from helix_temporal.core.transaction.commit import Commit
from helix_temporal.core.transaction.reads import Facts, RouteNeed, UnreadError
from helix_temporal.maybe_await import settled
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend, Delete, Index, Put, Stored, Stream
from helix_temporal.stores.reader import Reader, check_session_id, guarded

logger = logging.getLogger("helix.store")

T = TypeVar("T")

Owner: TypeAlias = tuple[str, str]
"""An app and an agent."""

Routes: TypeAlias = Callable[[RouteNeed], Awaitable[Route | None]]
"""Says where a new run of an agent goes."""

COMMIT_ATTEMPTS = 200
REMEMBERED = 1024
CONSISTENT_READ_ATTEMPTS = 20
"""After these, a reader of a very busy session takes what it has."""


class Ledger(Reader):
    """The one way to write a session."""

    def __init__(self, backend: Backend, stream: Stream, limits: InputLimits) -> None:
        super().__init__(backend)
        self.stream = stream
        self.limits = limits
        self.clock: Callable[[], datetime] = lambda: datetime.now(UTC)
        self._turnstiles: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._written: dict[str, SessionRecord] = {}
        """The records of the live runs that this process wrote last, the oldest first."""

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
        """Apply `rule`, which may be run many times. With `create`, a missing session is blank."""
        value, _ = await self.transact(session_id, rule, create=create)
        return value

    async def transact(
        self,
        session_id: str,
        rule: Callable[[Commit], Any],
        *,
        create: Owner | None = None,
        routes: Routes | None = None,
        guess: bool = False,
    ) -> tuple[Any, list[Commit]]:
        """`commit`, for a caller that follows up on what landed, and so may let it start runs.

        With `guess`, the first try is on the record that this process last wrote, which spares a
        read. Only a write vouches for it: any other outcome is worked out again from the store.
        """
        check_session_id(session_id)
        drafts: list[Commit] = []
        # Writers in this process take turns, which is cheaper than losing races to one another.
        async with self._turnstiles.setdefault(tree_of(session_id), asyncio.Lock()):
            if guess and (latest := self._written.pop(session_id, None)):
                with suppress(HelixError):
                    value, commit = await self._draft(latest, rule, Facts(), routes)
                    drafts = [] if commit.is_empty else _changed(commit)
                if drafts and await self.apply(drafts):
                    return value, drafts
            for attempt in range(COMMIT_ATTEMPTS):
                if create:
                    session = await self.find(session_id) or self.blank(session_id, *create)
                else:
                    session = await self.load(session_id)
                facts = Facts()
                try:
                    value, commit = await self._draft(session, rule, facts, routes)
                except HelixError as error:
                    if error.retryable or await self._was_consistent(session, facts, attempt):
                        raise
                    continue
                if not (drafts := _changed(commit)):
                    if await self._was_consistent(session, facts, attempt):
                        return value, []
                elif await self.apply(drafts):
                    return value, drafts
                await asyncio.sleep(random.uniform(0, min(0.002 * attempt, 0.05)))
        raise HelixError(
            f"Session {session_id!r} has too many writers at once. Try again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
            retryable=True,
        )

    async def _draft(
        self,
        session: SessionRecord,
        rule: Callable[[Commit], Any],
        facts: Facts,
        routes: Routes | None,
    ) -> tuple[Any, Commit]:
        """Run `rule` until it has the facts that it needs, and write nothing."""
        while True:
            commit = Commit(session, self.clock(), facts, self.limits)
            commit.caller = tracing.caller()
            try:
                value = await settled(rule(commit))
                conclude(commit)
                return value, commit
            except UnreadError as unread:
                needs = unread.needs
            if isinstance(need := needs[0], RouteNeed):
                facts[need] = await routes(need) if routes else None
            else:
                await self.read_facts(needs, facts)

    async def _was_consistent(self, session: SessionRecord, facts: Facts, attempt: int) -> bool:
        """A draft that writes nothing has no compare-and-set to vouch for its reads."""
        if not facts.may_change or attempt >= CONSISTENT_READ_ATTEMPTS:
            return True
        latest = await self.find(session.id)
        return keys.revision(latest) == keys.revision(session) if latest else not session.revision

    async def apply(self, commits: Sequence[Commit]) -> bool:
        """Write the drafts of one tree together. False if any of their sessions has moved on."""
        writes = [_write_of(commit) for commit in commits]
        if not await guarded(self.backend.commit(writes)):
            return False
        for commit, write in zip(commits, writes, strict=True):
            self._remember(commit)
            for run in commit.ended_runs:
                tracing.send_run(commit.session, run)
            if commit.deletes:
                await self._quietly(self.stream.drop_deltas(keys.deltas_key(commit.session)))
            if commit.deletes or commit.entries:
                await self.wake(write.key)
            session, before = commit.session, commit.before
            if commit.deletes or _status(session) != _status(before):
                await self.wake(keys.status_topic(commit.session.id))
        return True

    def _remember(self, commit: Commit) -> None:
        self._written.pop(commit.session.id, None)
        if commit.session.is_executing and not commit.deletes:
            self._written[commit.session.id] = commit.session
        if len(self._written) > REMEMBERED:
            del self._written[next(iter(self._written))]

    async def wake(self, topic: str) -> None:
        """Send a wake-up. If it is lost, its watchers only find out later."""
        await self._quietly(self.stream.wake(topic))

    @staticmethod
    async def _quietly(call: Awaitable[None]) -> None:
        try:
            await guarded(call)
        except StoreUnavailableError as error:
            logger.debug("The stream is unavailable: %s", error)


def _changed(commit: Commit) -> list[Commit]:
    return [draft for draft in commit.tree.values() if not draft.is_empty]


def _status(session: SessionRecord) -> tuple[object, ...]:
    return session.version, session.queue, session.limits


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
            owner=keys.escape(session.owner or ""),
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
