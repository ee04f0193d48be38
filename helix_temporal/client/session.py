"""A handle on one session."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import timedelta

from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.client import turns
from helix_temporal.client.launching import START_TIMEOUT, start_workflow
from helix_temporal.client.link import Link
from helix_temporal.client.run import Run
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.events import Event
from helix_temporal.core.messages import Message
from helix_temporal.core.records import Checkpoint, Log, SessionRecord
from helix_temporal.core.rules import starting
from helix_temporal.stores.feed import Cursor, Feed
from helix_temporal.stores.views import RunInfo, SessionInfo

CLAIM_GRACE = timedelta(seconds=1)
"""How long after a claim its caller counts as alive, and about to start the workflow."""


class Session:
    """Making the handle asks nothing of the store. Each method raises if the session is missing."""

    def __init__(self, link: Link, session_id: str) -> None:
        link.store.limits.check_id("A session id", session_id)
        self.id = session_id
        self._link = link
        self._store = link.store

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    async def info(self) -> SessionInfo:
        """The session as it stands."""
        return await self._store.get_session(self.id)

    async def messages(self, *, offset: int = 0, limit: int | None = None) -> list[Message]:
        """The live history, whole unless a page is asked for."""
        return await self._store.get_messages(self.id, offset=offset, limit=limit)

    async def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints of the live history, oldest first."""
        return await self._store.list_checkpoints(self.id)

    async def runs(self) -> list[RunInfo]:
        """Every run, oldest first."""
        return await self._store.list_runs(self.id)

    async def run(self) -> Run:
        """The latest run."""
        return self._latest(await self._store.ledger.load(self.id))

    async def events(
        self, *, after: str | None = None, follow: bool = False
    ) -> AsyncGenerator[Event]:
        """The events of all runs, until none is executing. With `follow`, for ever."""
        session = await self._store.ledger.load(self.id)
        cursor = Cursor(session.incarnation, 0) if after is None else Cursor.parse(after, session)

        async def end(session: SessionRecord) -> int | None:
            await self._link.router.warn_if_unserved(session)
            return None if follow or session.is_executing else session.lengths[Log.EVENTS]

        async with aclosing(Feed(self._store.ledger, session, cursor).until(end)) as events:
            async for event in events:
                yield event

    async def resume(self, message: str | None = None) -> Run:
        """Carry on. With `message` it acts as `execute` does; a finished session gives its run."""
        session = await self._store.ledger.load(self.id)
        if message is not None:
            return await turns.send(self._link, self.id, session.agent, message)
        if session.is_executing and not await self._start_if_abandoned(session):
            starting.refuse_if_executing(session)
        return self._latest(session)

    def _latest(self, session: SessionRecord) -> Run:
        if session.run is None:
            raise HelixError(
                f"Session {self.id!r} has had no run yet. Send it a message.",
                ErrorCode.STATE_RUN_NOT_FOUND,
            )
        return Run(self._link, session, session.run)

    async def _start_if_abandoned(self, session: SessionRecord) -> bool:
        assert session.run
        handle = self._link.temporal.get_workflow_handle(session.run.workflow_id)
        grace = min(session.run.started_at + CLAIM_GRACE - self._store.ledger.clock(), CLAIM_GRACE)
        try:
            try:
                await handle.describe(rpc_timeout=START_TIMEOUT)
                return False
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
            await asyncio.sleep(grace.total_seconds())
            return await start_workflow(self._link.temporal, session)
        except RPCError as error:
            raise HelixError(
                f"Temporal could not resume session {self.id!r}: {error.message}",
                ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
                retryable=True,
            ) from None
