"""Sees to it that what a session is owed happens, whoever died in between."""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta

from temporalio.service import RPCError

from helix_activities import WorkerContext
from helix_activities.temporal.wrapper import working_on
from helix_temporal.core.deployment import Version, unknown_agent
from helix_temporal.core.errors import (
    ErrorCode,
    Failure,
    HelixError,
    InvalidStoredStateError,
    RunSupersededError,
)
from helix_temporal.core.redaction import describe
from helix_temporal.core.rules.hook_lease import drop_stale_backlog
from helix_temporal.core.rules.run_end import fail_run
from helix_temporal.core.rules.run_start import take_due
from helix_temporal.core.rules.waits import expire_overdue, reap_markers
from helix_temporal.core.session.records import Route, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.engine.protocol import Execution
from helix_temporal.engine.temporal.engine import REFUSALS, is_failing_over, refusal, start_workflow
from helix_temporal.stores import keys
from helix_temporal.stores.reader import map_backend_errors, parse_session
from helix_workers.temporal.codec_check import why_unreadable

logger = logging.getLogger("helix.worker")

INTERVAL = 0.5
BATCH = 200
CONCURRENCY = 8
FIRST_REFUSAL = timedelta(seconds=2)
"""How long a due session is left to the workers that serve its agent, who can do more for it."""


class Reconciler:
    """Every worker runs one. They share the work through the store's due index."""

    def __init__(self, context: WorkerContext, version: Version) -> None:
        self._context = context
        self._dispatcher = dispatcher = context.dispatcher
        self._engine = dispatcher.engine
        self._transactor = dispatcher.store.transactor
        self._version = version
        self._slots = asyncio.Semaphore(CONCURRENCY)

    async def run(self) -> None:
        """Reconcile until cancelled.

        No round waits for the visits of the last. One can hang, on a row that a frozen worker has
        locked for instance, and must hold up neither the other sessions nor a migration.
        """
        visits: dict[bytes, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                visits = {record: visit for record, visit in visits.items() if not visit.done()}
                try:
                    await self._follow_deploys()
                    for record in await self._due():
                        if record not in visits and len(visits) < BATCH:
                            visits[record] = tasks.create_task(self._visit(record))
                except HelixError as error:
                    logger.debug("The due index can't be read: %s", error)
                await asyncio.sleep(INTERVAL)

    async def sweep(self) -> None:
        """Look once at each session that is due."""
        await asyncio.gather(*map(self._visit, await self._due()))

    async def _due(self) -> list[bytes]:
        now = keys.microseconds(self._transactor.clock())
        return await map_backend_errors(
            self._transactor.backend.list_due(keys.escape(self._dispatcher.app), now, BATCH)
        )

    async def _follow_deploys(self) -> None:
        """Tell this worker's steps whether their runs are to move on."""
        if self._version.named:
            deployment = await self._dispatcher.store.deployments.load(self._dispatcher.app)
            own = deployment.find(self._version.name)
            self._context.successors = {
                agent: successor
                for agent, route in (own.routes if own and own.stage == "migrating" else {}).items()
                if (successor := deployment.successor(route, agent))
            }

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
        if (
            not is_ours
            and listed.due_at
            and self._transactor.clock() < listed.due_at + FIRST_REFUSAL
        ):
            return None

        def attend(tx: Transaction) -> SessionRecord | None:
            if not take_due(tx):
                return None
            expire_overdue(tx)
            if not is_ours:
                drop_stale_backlog(tx)
            return tx.session

        return await self._context.commit(listed.id, attend, patience=0)

    async def _reap(self, session_id: str) -> None:
        try:
            await self._transactor.commit(session_id, reap_markers)
        except InvalidStoredStateError as error:
            logger.warning("The markers of session %r can't be reaped: %s", session_id, error)
            await self._transactor.commit(session_id, lambda c: c.update(oldest_marker=c.now))

    async def _reconcile(self, session: SessionRecord) -> None:
        if not (session.is_executing and session.run):
            return
        working_on.set(session.fence)
        workflow = await self._engine.describe(session.run.workflow_id)
        queue = workflow.task_queue if workflow else session.run.route.task_queue
        if workflow and workflow.ended:
            await self._fail(session, _lost(workflow.ended))
        elif isinstance(rescue := await self._rescue(session, queue), Failure):
            await self._fail(session, rescue)
        elif rescue:
            await self._dispatcher.move(session, rescue)
            logger.info("Moved the run of session %r from workers that are gone.", session.id)
        elif workflow is None:
            await self._start(session)
        elif failure := await self._why_unreadable(workflow):
            await self._fail(session, failure)
            await self._engine.terminate(session.run.workflow_id, "Its workers lack its key.")
        elif session.run.awaits and await self._has_news(session):
            await self._dispatcher.wake(session)

    async def _why_unreadable(self, workflow: Execution) -> Failure | None:
        if workflow.description and workflow.task_queue == self._version.task_queue:
            return await why_unreadable(self._engine.temporal, workflow.description)
        return None

    async def _has_news(self, session: SessionRecord) -> bool:
        """Whether a workflow that waits for children may have missed a reason to look again."""
        assert session.run
        head = session.head
        if any(call.nonce for call in head.runnable):
            return False
        deployment = await self._dispatcher.store.deployments.load(session.app)
        version = deployment.find(session.run.route.version)
        return bool(head.runnable or not head.awaited or (version and version.stage == "migrating"))

    async def _start(self, session: SessionRecord) -> None:
        try:
            if await start_workflow(self._engine, session):
                logger.info("Started the workflow that session %r was owed.", session.id)
        except RPCError as error:
            if error.status not in REFUSALS or is_failing_over(error):
                raise
            await self._fail(session, refusal(session, error).failure)

    async def _fail(self, session: SessionRecord, failure: Failure) -> None:
        with suppress(RunSupersededError):  # The run ended in the ordinary way after all.
            await self._context.commit(session.id, lambda c: fail_run(c, session.fence, failure), 0)
            logger.warning("Session %r failed: %s", session.id, failure.message)

    async def _rescue(self, session: SessionRecord, queue: str) -> Route | Failure | None:
        """Where a run goes on whose workflow is on `queue`, if no worker will come back to that."""
        assert session.run
        old, deployments = session.run.route, self._dispatcher.store.deployments
        if queue == self._version.task_queue or not await deployments.is_abandoned(queue):
            return None
        if old.task_queue != queue:  # Its workers stopped in the middle of its migration.
            return old
        deployment = await deployments.load(session.app)
        if successor := deployment.successor(old, session.agent):
            return successor
        # Edited code takes over from an unnamed version, and another program doesn't.
        version, own = deployment.find(old.version), self._version.routes.get(session.agent)
        if version and version.named and version.stage != "live":
            current = deployment.find(deployment.current)
            return unknown_agent(session.agent, list(current.routes if current else ())).failure
        is_unnamed = not (version and version.named)
        return own if is_unnamed and own and own.origin == old.origin else None


def _lost(how: str) -> Failure:
    return Failure(
        code=ErrorCode.FRAMEWORK_WORKFLOW_LOST,
        message=f"The run's workflow ended ({how}) before the run did. The "
        "finished steps are kept: retry, or send a message to go on.",
        retryable=True,
    )
