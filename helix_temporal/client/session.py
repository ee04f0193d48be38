"""A handle on one session."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic

from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.agent import OutputT
from helix_temporal.client import turns
from helix_temporal.client.launching import START_TIMEOUT, start_workflow
from helix_temporal.client.link import Link
from helix_temporal.client.run import Run
from helix_temporal.core.commit import Commit
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.events import Event
from helix_temporal.core.ids import RunKind
from helix_temporal.core.messages import Message
from helix_temporal.core.records import Checkpoint, Log, SessionRecord, SessionStatus
from helix_temporal.core.rules import answers, starting
from helix_temporal.core.rules.answers import AnswerStatus, Submission
from helix_temporal.stores.feed import Cursor, Feed
from helix_temporal.stores.submissions import check_fit, submission
from helix_temporal.stores.views import RunInfo, SessionInfo

CLAIM_GRACE = timedelta(seconds=1)
"""How long after a claim its caller counts as alive, and about to start the workflow."""


@dataclass(frozen=True)
class Answered(Generic[OutputT]):
    """What became of an answer."""

    status: AnswerStatus
    run: Run[OutputT] | None = None
    """The run that it resumed, if it was the last answer that the session needed."""


class Session(Generic[OutputT]):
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

    async def run(self) -> Run[OutputT]:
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

    async def submit_tool_result(
        self, call_id: str, result: object = None, *, error: str | None = None
    ) -> Answered[OutputT]:
        """Answer a client tool. The result must fit its return type."""
        return await self._answer(call_id, submission(self._store.limits, result, error))

    async def approve(self, call_id: str) -> Answered[OutputT]:
        """Let a call run, with the arguments that `pending` shows."""
        return await self._answer(call_id, submission(self._store.limits, None, None, True))

    async def deny(self, call_id: str, reason: str | None = None) -> Answered[OutputT]:
        """Keep a call from running. The model is told the reason."""
        return await self._answer(call_id, submission(self._store.limits, None, reason, False))

    async def resume(self, message: str | None = None) -> Run[OutputT]:
        """Continue an interrupted session. A paused or finished one gives its latest run.

        With `message` it acts as `execute` does.
        """
        session = await self._store.ledger.load(self.id)
        is_interrupted = session.status is SessionStatus.INTERRUPTED
        if message is not None:
            kind: RunKind = "resume" if is_interrupted else "turn"
            return await turns.send(self._link, self.id, session.agent, message, kind=kind)
        if session.is_executing and await self._start_if_abandoned(session):
            return self._latest(session)
        starting.refuse_if_executing(session)

        def carry_on(commit: Commit) -> SessionRecord:
            starting.refuse_if_moved(commit.session, session.version)
            starting.carry_on(commit)
            return commit.session

        if is_interrupted:
            session = await self._link.commit(self.id, carry_on, undo=True)
        return self._latest(session)

    async def _answer(self, call_id: str, answer: Submission) -> Answered[OutputT]:
        def apply(commit: Commit) -> tuple[AnswerStatus, Commit]:
            check_fit(commit, call_id, answer)
            return answers.answer(commit, call_id, answer), commit

        status, commit = await self._link.commit(self.id, apply)
        if commit.session.run_count == commit.before.run_count:
            return Answered(status)
        await self._link.router.warn_if_unserved(commit.session)
        return Answered(status, self._latest(commit.session))

    def _latest(self, session: SessionRecord) -> Run[OutputT]:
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
