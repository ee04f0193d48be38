"""Sees to it that what a session is owed happens, whoever died in between."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal import SessionStore
from helix_temporal.client.launching import START_TIMEOUT, start_workflow
from helix_temporal.core.commit import Commit
from helix_temporal.core.deployment import Version
from helix_temporal.core.errors import ErrorCode, Failure, HelixError, RunSupersededError
from helix_temporal.core.records import Route, SessionRecord
from helix_temporal.core.rules.ending import fail_run
from helix_temporal.core.rules.starting import move_run, postpone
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

    def __init__(self, temporal: Client, store: SessionStore, app: str, version: Version) -> None:
        self._temporal = temporal
        self._store = store
        self._ledger = store.ledger
        self._app = app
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
        due = await guarded(self._ledger.backend.list_due(keys.escape(self._app), now, BATCH))
        await asyncio.gather(*map(self._visit, due))

    async def _visit(self, record: bytes) -> None:
        async with self._slots:
            try:
                if session := await self._take(parse_session(record)):
                    await self._reconcile(session)
            except (HelixError, RPCError) as error:
                logger.debug("Reconciling a session will be tried again: %s", error)
            except Exception as error:
                logger.warning("Reconciling a session failed: %s", describe(error))

    async def _take(self, listed: SessionRecord) -> SessionRecord | None:
        is_ours = listed.agent in self._version.routes
        if not is_ours and listed.due_at and self._ledger.clock() < listed.due_at + FIRST_REFUSAL:
            return None
        return await self._ledger.commit(listed.id, lambda c: c.session if postpone(c) else None)

    async def _reconcile(self, session: SessionRecord) -> None:
        if not session.is_executing:
            return
        status = await self._workflow_status(session)
        if status is not None and status not in OPEN:
            await self._fail(session, status)
        elif route := await self._rescue_route(session):
            await self._move(session, route)
        elif status is None and await start_workflow(self._temporal, session):
            logger.info("Started the workflow that session %r was owed.", session.id)

    async def _workflow_status(self, session: SessionRecord) -> WorkflowExecutionStatus | None:
        assert session.run
        handle = self._temporal.get_workflow_handle(session.run.workflow_id)
        try:
            return (await handle.describe(rpc_timeout=START_TIMEOUT)).status
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None

    async def _fail(self, session: SessionRecord, status: WorkflowExecutionStatus) -> None:
        assert session.run
        failure = Failure(
            code=ErrorCode.FRAMEWORK_WORKFLOW_LOST,
            message=f"The workflow {session.run.workflow_id} ended ({status.name.lower()}) before "
            "its run did. The finished steps are kept: send a message to go on.",
            retryable=True,
        )
        with suppress(RunSupersededError):  # The run ended in the ordinary way after all.
            await self._ledger.commit(session.id, lambda c: fail_run(c, session.fence, failure))
            logger.warning("Session %r failed: %s", session.id, failure.message)

    async def _rescue_route(self, session: SessionRecord) -> Route | None:
        """Our own route, for a run whose unnamed version has no workers left, as after an edit."""
        assert session.run
        old, new = session.run.route, self._version.routes.get(session.agent)
        deployments = self._store.deployments
        if (
            not new
            or new.task_queue == old.task_queue
            or await deployments.is_served(old.task_queue)
        ):
            return None
        version = (await deployments.load(self._app)).find(old.version)
        return None if version and version.named else new

    async def _move(self, session: SessionRecord, route: Route) -> None:
        assert session.run

        def move(commit: Commit) -> SessionRecord:
            move_run(commit, session.fence, route)
            return commit.session

        await start_workflow(self._temporal, await self._ledger.commit(session.id, move))
        logger.info("Took over the run of session %r from a worker that is gone.", session.id)
        handle = self._temporal.get_workflow_handle(session.run.workflow_id)
        await handle.terminate(reason="The run moved to another worker.", rpc_timeout=START_TIMEOUT)
