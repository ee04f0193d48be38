"""Sees to it that what a session is owed happens, whoever died in between."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.client.launching import REFUSALS, START_TIMEOUT, refusal, start_workflow
from helix_temporal.client.link import Link
from helix_temporal.core.commit import Commit
from helix_temporal.core.deployment import Version
from helix_temporal.core.errors import (
    ErrorCode,
    Failure,
    HelixError,
    InvalidStoredStateError,
    RunSupersededError,
)
from helix_temporal.core.records import Route, SessionRecord
from helix_temporal.core.rules.ending import fail_run
from helix_temporal.core.rules.starting import move_run, postpone
from helix_temporal.core.rules.waits import expire_overdue, reap_markers
from helix_temporal.core.secrets import describe
from helix_temporal.stores import keys
from helix_temporal.stores.reader import guarded, parse_session

logger = logging.getLogger("helix.worker")

INTERVAL = 0.5
BATCH = 200
CONCURRENCY = 8
FIRST_REFUSAL = timedelta(seconds=2)
"""How long a due session is left to the workers that serve its agent, who can do more for it."""

OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class Reconciler:
    """Every worker runs one. They share the work through the store's due index."""

    def __init__(self, link: Link, version: Version) -> None:
        self._link = link
        self._temporal = link.temporal
        self._ledger = link.store.ledger
        self._version = version
        self._slots = asyncio.Semaphore(CONCURRENCY)

    async def run(self) -> None:
        """Reconcile until cancelled."""
        while True:
            try:
                await self.sweep()
            except HelixError as error:
                logger.debug("The due index can't be read: %s", error)
            await asyncio.sleep(INTERVAL)

    async def sweep(self) -> None:
        """Look once at each session that is due."""
        now = keys.microseconds(self._ledger.clock())
        due = await guarded(self._ledger.backend.list_due(keys.escape(self._link.app), now, BATCH))
        await asyncio.gather(*map(self._visit, due))

    async def _visit(self, record: bytes) -> None:
        async with self._slots:
            try:
                if session := await self._take(parse_session(record)):
                    if session.oldest_marker:
                        await self._reap(session.id)
                    await self._reconcile(session)
            except HelixError as error:
                logger.debug("Reconciling a session will be tried again: %s", error)
            except Exception as error:
                logger.warning("Can't look after a run. Is Temporal up? %s", describe(error))

    async def _take(self, listed: SessionRecord) -> SessionRecord | None:
        is_ours = listed.agent in self._version.routes
        if not is_ours and listed.due_at and self._ledger.clock() < listed.due_at + FIRST_REFUSAL:
            return None

        def attend(commit: Commit) -> SessionRecord | None:
            if not postpone(commit):
                return None
            expire_overdue(commit)
            return commit.session

        return await self._link.commit(listed.id, attend, patience=0)

    async def _reap(self, session_id: str) -> None:
        try:
            await self._ledger.commit(session_id, reap_markers)
        except InvalidStoredStateError as error:
            logger.warning("The markers of session %r can't be reaped: %s", session_id, error)
            await self._ledger.commit(session_id, lambda c: c.update(oldest_marker=c.now))

    async def _reconcile(self, session: SessionRecord) -> None:
        if not session.is_executing:
            return
        status = await self._workflow_status(session)
        if status is not None and status not in OPEN:
            await self._fail(session, _lost(status))
        elif route := await self._rescue_route(session):
            await self._move(session, route)
        elif status is None:
            await self._start(session)
        elif (
            session.run
            and session.run.awaits
            and (session.head.runnable or not session.head.awaited)
        ):
            await self._link.nudge(session)

    async def _start(self, session: SessionRecord) -> None:
        try:
            if await start_workflow(self._temporal, session):
                logger.info("Started the workflow that session %r was owed.", session.id)
        except RPCError as error:
            if error.status not in REFUSALS:
                raise
            await self._fail(session, refusal(session, error).failure)

    async def _workflow_status(self, session: SessionRecord) -> WorkflowExecutionStatus | None:
        assert session.run
        handle = self._temporal.get_workflow_handle(session.run.workflow_id)
        try:
            return (await handle.describe(rpc_timeout=START_TIMEOUT)).status
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None

    async def _fail(self, session: SessionRecord, failure: Failure) -> None:
        with suppress(RunSupersededError):  # The run ended in the ordinary way after all.
            await self._link.commit(session.id, lambda c: fail_run(c, session.fence, failure))
            logger.warning("Session %r failed: %s", session.id, failure.message)

    async def _rescue_route(self, session: SessionRecord) -> Route | None:
        """Our own route, for a run whose unnamed version has no workers left, as after an edit."""
        assert session.run
        old, new = session.run.route, self._version.routes.get(session.agent)
        deployments = self._link.store.deployments
        if not new or new.task_queue == old.task_queue or new.origin != old.origin:
            return None
        if not await deployments.is_abandoned(old.task_queue):
            return None
        version = (await deployments.load(self._link.app)).find(old.version)
        return None if version and version.named else new

    async def _move(self, session: SessionRecord, route: Route) -> None:
        assert session.run

        await self._link.commit(session.id, lambda commit: move_run(commit, session.fence, route))
        logger.info("Took over the run of session %r from a worker that is gone.", session.id)
        handle = self._temporal.get_workflow_handle(session.run.workflow_id)
        await handle.terminate(reason="The run moved to another worker.", rpc_timeout=START_TIMEOUT)


def _lost(status: WorkflowExecutionStatus) -> Failure:
    return Failure(
        code=ErrorCode.FRAMEWORK_WORKFLOW_LOST,
        message=f"The run's workflow ended ({status.name.lower()}) before the run did. The "
        "finished steps are kept: retry, or send a message to go on.",
        retryable=True,
    )
