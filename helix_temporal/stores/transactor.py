"""Runs rules against the store, with optimistic concurrency: a lost race is tried again."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Generic, TypeAlias, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from helix_temporal import tracing
from helix_temporal.core.errors import ErrorCode, HelixError, StoreUnavailableError
from helix_temporal.core.ids import tree_of
from helix_temporal.core.input_limits import InputLimits
from helix_temporal.core.rules.propagation import propagate
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.core.transaction.reads import AppRead, ReadRequired, Reads
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend, Delete, Put, Stream
from helix_temporal.stores.bucket import Bucket
from helix_temporal.stores.call_id_cache import CallIdCache
from helix_temporal.stores.clock import StoreClock
from helix_temporal.stores.failing_commits import FailingCommits
from helix_temporal.stores.formats import Formats
from helix_temporal.stores.memory_records import note_before_delete, settle_after_delete
from helix_temporal.stores.offload import Offloader
from helix_temporal.stores.reader import Reader, check_session_id, map_backend_errors
from helix_temporal.stores.writes import has_wide_head, write_of

logger = logging.getLogger("helix.store")

T = TypeVar("T")

AgentId: TypeAlias = tuple[str, str]
"""The names of an app and of one of its agents."""

AppReader: TypeAlias = Callable[[AppRead], Awaitable[object]]

COMMIT_ATTEMPTS = 200
CACHED_RECORDS = 1024
CONSISTENT_READ_ATTEMPTS = 20
"""After this many torn reads of a very busy session, the last one is accepted."""

MANY_ENTRIES = 2000
"""A commit with more is encoded in a thread, so that the event loop goes on."""


@dataclass(frozen=True)
class InThread(Generic[T]):
    """Wraps a rule that may take long, so that it runs off the event loop."""

    rule: Callable[[Transaction], T]

    def __call__(self, tx: Transaction) -> T:
        """Apply the rule."""
        return self.rule(tx)


@dataclass
class LastCommit:
    """The record that this process has last written for a session, since this was asked for."""

    session: SessionRecord | None = None


class Transactor(Reader):
    """Every write to a session goes through here."""

    def __init__(
        self, backend: Backend, stream: Stream, limits: InputLimits, bucket: Bucket | None = None
    ) -> None:
        super().__init__(backend, bucket)
        self.stream = stream
        self.limits = limits
        self.formats = Formats(backend)
        self.failing_commits = FailingCommits()
        self.store_clock = StoreClock()
        self.clock: Callable[[], datetime] = self.store_clock.now
        """The time that rules see. A test may replace it."""
        self._call_ids = CallIdCache()
        self.observers: list[Callable[[Transaction], None]] = [self._call_ids.follow]
        """Each is told of the transactions that this process has committed."""
        self.offloader = Offloader(self, self.formats, lambda: self.clock())
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._cache: dict[str, SessionRecord] = {}
        """The last record seen of each session with a live run, least recently used first."""
        self._last_commits: WeakValueDictionary[str, LastCommit] = WeakValueDictionary()

    def last_commit(self, session_id: str) -> LastCommit:
        """Follows this process's commits to a session, for as long as the caller keeps it."""
        return self._last_commits.setdefault(session_id, LastCommit())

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

    async def read(self, session_id: str, query: Callable[[Transaction], T]) -> T:
        """Run `query` on a consistent view of a session. It takes no lock, and writes nothing."""
        attempt = 0
        while not (found := await self._try(await self.load(session_id), query, None, attempt)):
            attempt += 1
        return found[0]

    async def commit(
        self, session_id: str, rule: Callable[[Transaction], T], *, create: AgentId | None = None
    ) -> T:
        """Apply `rule`, which may be run many times. With `create`, a missing session is blank."""
        return (await self.transact(session_id, rule, create=create))[0]

    async def transact(
        self,
        session_id: str,
        rule: Callable[[Transaction], T],
        *,
        create: AgentId | None = None,
        app_reader: AppReader | None = None,
        use_cache: bool = False,
    ) -> tuple[T, list[Transaction]]:
        """`commit`, which also gives the transactions that were written, one for each session.

        With `use_cache`, the first try skips the load and uses this process's cached record, or
        with `create` a blank one. That may be stale, so the result is trusted only if its
        compare-and-set succeeds.
        """
        check_session_id(session_id)
        # Writers in this process take turns, which is cheaper than losing races to one another.
        async with self._locks.setdefault(tree_of(session_id), asyncio.Lock()):
            if use_cache and (cached := self._best_guess(session_id, create)):
                try:
                    value, changed = await self._run(cached, rule, self._reads(cached), app_reader)
                except HelixError:
                    changed = []
                if changed and await self.apply(changed):
                    return value, changed
            for attempt in range(COMMIT_ATTEMPTS):
                if create:
                    session = await self.find(session_id) or self.blank(session_id, *create)
                else:
                    session = await self.load(session_id)
                self._remember(session)
                found = await self._try(session, rule, app_reader, attempt)
                if found and (not found[1] or await self.apply(found[1])):
                    return found
                await asyncio.sleep(random.uniform(0, min(0.002 * attempt, 0.05)))
        raise HelixError(
            f"Session {session_id!r} has too many writers at once. Try again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
            retryable=True,
        )

    def _best_guess(self, session_id: str, create: AgentId | None) -> SessionRecord | None:
        return self._cache.pop(session_id, None) or (create and self.blank(session_id, *create))

    def _reads(self, session: SessionRecord) -> Reads:
        return Reads(partial(self._call_ids.is_absent, session))

    async def _try(
        self,
        session: SessionRecord,
        rule: Callable[[Transaction], T],
        app_reader: AppReader | None,
        attempt: int,
    ) -> tuple[T, list[Transaction]] | None:
        """`_run`, or `None` if its reads were torn by another writer and it must be tried again.

        A refusal, or a result with nothing to write, has no compare-and-set to check its reads.
        """
        reads = self._reads(session)

        async def is_consistent() -> bool:
            if not reads.may_change or attempt >= CONSISTENT_READ_ATTEMPTS:
                return True
            if latest := await self.find(session.id):
                return keys.revision(latest) == keys.revision(session)
            return not session.revision

        try:
            value, changed = await self._run(session, rule, reads, app_reader)
        except HelixError as error:
            if error.retryable or await is_consistent():
                raise
            return None
        return (value, changed) if changed or await is_consistent() else None

    async def _run(
        self,
        session: SessionRecord,
        rule: Callable[[Transaction], T],
        reads: Reads,
        app_reader: AppReader | None,
    ) -> tuple[T, list[Transaction]]:
        """Run `rule` until it has the reads that it needs. Gives its value and what to write."""
        while True:
            tx = Transaction(session, self.clock(), reads, self.limits)
            tx.caller = tracing.caller()
            try:
                value = (
                    await asyncio.to_thread(rule, tx) if isinstance(rule, InThread) else rule(tx)
                )
                propagate(tx)
                return value, [member for member in tx.tree.values() if not member.is_empty]
            except ReadRequired as required:
                missing = required.missing
            if isinstance(read := missing[0], AppRead):
                reads[read] = await app_reader(read) if app_reader else None
            else:
                await self.fetch_reads(missing, reads)

    async def apply(self, transactions: Sequence[Transaction]) -> bool:
        """Write the transactions of one tree atomically. False if any session has changed since."""
        await self.offloader.raise_formats(transactions)
        writes = [await self._write_of(tx) for tx in transactions]
        memories = await note_before_delete(self.backend, transactions)
        try:
            if not await self.offloader.commit(transactions, writes):
                return False
        except StoreUnavailableError as error:
            self.failing_commits.failed(transactions[0].session.id, writes, error.message)
            raise
        for tx, write in zip(transactions, writes, strict=True):
            self.failing_commits.landed(tx.session.id, writes)
            self._remember(tx.session)
            self.head_log.remember(tx.session)
            if last := self._last_commits.get(tx.session.id):
                last.session = None if tx.deletes else tx.session
            for observe in self.observers:
                observe(tx)
            for run in tx.ended_runs:
                tracing.send_run(tx.session, run)
            if tx.deletes:
                self._cache.pop(tx.session.id, None)
                await self._quietly(self.stream.drop_deltas(keys.deltas_key(tx.session)))
            if tx.deletes or tx.entries:
                await self.wake(write.key)
            session, before = tx.session, tx.before
            if tx.deletes or _status(session) != _status(before):
                await self.wake(keys.status_topic(tx.session.id))
        await settle_after_delete(self.backend, transactions[0].before, memories)
        return True

    async def _write_of(self, tx: Transaction) -> Put | Delete:
        run = asyncio.to_thread if len(tx.entries) > MANY_ENTRIES else _run_here
        uses_head_log = bool(tx.before.head_log_length) or (
            await run(has_wide_head, tx) and await self.formats.allows_new(tx.session)
        )
        return await run(partial(write_of, uses_head_log=uses_head_log), tx)

    def _remember(self, session: SessionRecord) -> None:
        self._cache.pop(session.id, None)
        if session.is_executing:
            self._cache[session.id] = session
        if len(self._cache) > CACHED_RECORDS:
            del self._cache[next(iter(self._cache))]

    async def wake(self, topic: str) -> None:
        """Send a wake-up. If it is lost, its watchers only find out later."""
        await self._quietly(self.stream.wake(topic))

    @staticmethod
    async def _quietly(call: Awaitable[None]) -> None:
        try:
            await map_backend_errors(call)
        except StoreUnavailableError as error:
            logger.debug("The stream is unavailable: %s", error)


async def _run_here(work: Callable[[Transaction], T], tx: Transaction) -> T:
    return work(tx)


def _status(session: SessionRecord) -> tuple[object, ...]:
    return session.version, session.queue, session.limits, session.capture
