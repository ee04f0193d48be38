"""Runs a rule against the latest record, again and again until its commit lands."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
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
from helix_temporal.core.rules.propagation import propagate
from helix_temporal.core.serialization import encode
from helix_temporal.core.session.records import RecordKind, Route, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.core.transaction.reads import ReadRequired, Reads, RouteRead
from helix_temporal.maybe_await import maybe_await
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend, Delete, Index, Put, Stored, Stream
from helix_temporal.stores.reader import Reader, check_session_id, map_backend_errors

logger = logging.getLogger("helix.store")

T = TypeVar("T")

Owner: TypeAlias = tuple[str, str]
"""An app and an agent."""

Routes: TypeAlias = Callable[[RouteRead], Awaitable[Route | None]]
"""Says where a new run of an agent goes."""

COMMIT_ATTEMPTS = 200
REMEMBERED = 1024
CONSISTENT_READ_ATTEMPTS = 20
"""After these, a reader of a very busy session takes what it has."""


class Transactor(Reader):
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
        rule: Callable[[Transaction], Awaitable[T]],
        *,
        create: Owner | None = None,
    ) -> T: ...
    @overload
    async def commit(
        self, session_id: str, rule: Callable[[Transaction], T], *, create: Owner | None = None
    ) -> T: ...
    async def commit(
        self, session_id: str, rule: Callable[[Transaction], Any], *, create: Owner | None = None
    ) -> Any:
        """Apply `rule`, which may be run many times. With `create`, a missing session is blank."""
        value, _ = await self.transact(session_id, rule, create=create)
        return value

    async def read(self, session_id: str, query: Callable[[Transaction], T]) -> T:
        """Run `query` on a consistent view of a session. It takes no lock, and writes nothing."""
        for attempt in count():
            session, reads = await self.load(session_id), Reads()
            try:
                value: T = (await self._draft(session, query, reads, None))[0]
            except HelixError as error:
                if error.retryable or await self._was_consistent(session, reads, attempt):
                    raise
            else:
                if await self._was_consistent(session, reads, attempt):
                    break
        return value

    async def transact(
        self,
        session_id: str,
        rule: Callable[[Transaction], Any],
        *,
        create: Owner | None = None,
        routes: Routes | None = None,
        guess: bool = False,
    ) -> tuple[Any, list[Transaction]]:
        """`commit`, for a caller that follows up on what landed, and so may let it start runs.

        With `guess`, the first try is on the record that this process last wrote, which spares a
        read. Only a write vouches for it: any other outcome is worked out again from the store.
        """
        check_session_id(session_id)
        changed: list[Transaction] = []
        # Writers in this process take turns, which is cheaper than losing races to one another.
        async with self._turnstiles.setdefault(tree_of(session_id), asyncio.Lock()):
            if guess and (latest := self._written.pop(session_id, None)):
                with suppress(HelixError):
                    value, tx = await self._draft(latest, rule, Reads(), routes)
                    changed = [] if tx.is_empty else _changed(tx)
                if changed and await self.apply(changed):
                    return value, changed
            for attempt in range(COMMIT_ATTEMPTS):
                if create:
                    session = await self.find(session_id) or self.blank(session_id, *create)
                else:
                    session = await self.load(session_id)
                reads = Reads()
                try:
                    value, tx = await self._draft(session, rule, reads, routes)
                except HelixError as error:
                    if error.retryable or await self._was_consistent(session, reads, attempt):
                        raise
                    continue
                if not (changed := _changed(tx)):
                    if await self._was_consistent(session, reads, attempt):
                        return value, []
                elif await self.apply(changed):
                    return value, changed
                await asyncio.sleep(random.uniform(0, min(0.002 * attempt, 0.05)))
        raise HelixError(
            f"Session {session_id!r} has too many writers at once. Try again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
            retryable=True,
        )

    async def _draft(
        self,
        session: SessionRecord,
        rule: Callable[[Transaction], Any],
        reads: Reads,
        routes: Routes | None,
    ) -> tuple[Any, Transaction]:
        """Run `rule` until it has the facts that it needs, and write nothing."""
        while True:
            tx = Transaction(session, self.clock(), reads, self.limits)
            tx.caller = tracing.caller()
            try:
                value = await maybe_await(rule(tx))
                propagate(tx)
                return value, tx
            except ReadRequired as unread:
                missing = unread.needs
            if isinstance(need := missing[0], RouteRead):
                reads[need] = await routes(need) if routes else None
            else:
                await self.fetch_reads(missing, reads)

    async def _was_consistent(self, session: SessionRecord, reads: Reads, attempt: int) -> bool:
        """A draft that writes nothing has no compare-and-set to vouch for its reads."""
        if not reads.may_change or attempt >= CONSISTENT_READ_ATTEMPTS:
            return True
        latest = await self.find(session.id)
        return keys.revision(latest) == keys.revision(session) if latest else not session.revision

    async def apply(self, transactions: Sequence[Transaction]) -> bool:
        """Write the drafts of one tree together. False if any of their sessions has moved on."""
        writes = [_write_of(tx) for tx in transactions]
        if not await map_backend_errors(self.backend.commit(writes)):
            return False
        for tx, write in zip(transactions, writes, strict=True):
            self._remember(tx)
            for run in tx.ended_runs:
                tracing.send_run(tx.session, run)
            if tx.deletes:
                await self._quietly(self.stream.drop_deltas(keys.deltas_key(tx.session)))
            if tx.deletes or tx.entries:
                await self.wake(write.key)
            session, before = tx.session, tx.before
            if tx.deletes or _status(session) != _status(before):
                await self.wake(keys.status_topic(tx.session.id))
        return True

    def _remember(self, tx: Transaction) -> None:
        self._written.pop(tx.session.id, None)
        if tx.session.is_executing and not tx.deletes:
            self._written[tx.session.id] = tx.session
        if len(self._written) > REMEMBERED:
            del self._written[next(iter(self._written))]

    async def wake(self, topic: str) -> None:
        """Send a wake-up. If it is lost, its watchers only find out later."""
        await self._quietly(self.stream.wake(topic))

    @staticmethod
    async def _quietly(call: Awaitable[None]) -> None:
        try:
            await map_backend_errors(call)
        except StoreUnavailableError as error:
            logger.debug("The stream is unavailable: %s", error)


def _changed(tx: Transaction) -> list[Transaction]:
    return [member for member in tx.tree.values() if not member.is_empty]


def _status(session: SessionRecord) -> tuple[object, ...]:
    return session.version, session.queue, session.limits


def _write_of(tx: Transaction) -> Put | Delete:
    key, before = keys.session_key(tx.session.id), tx.before
    if tx.deletes:
        return Delete(key, keys.revision(before))
    session = tx.seal()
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
        entries=[(log.value, position, encode(entry)) for log, position, entry in tx.entries],
        records=[
            *(
                (side.value, keys.escape(name), None if record is None else encode(record))
                for (side, name), record in tx.records.items()
            ),
            *((RecordKind.BLOB.value, digest, data) for digest, data in tx.blobs.items()),
        ],
    )
