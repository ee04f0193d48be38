"""Commits a rule, and then has the engine do what the commit owes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from itertools import product
from typing import Any, TypedDict, TypeVar, Unpack, overload

from temporalio import activity
from temporalio.service import RPCError

from helix_temporal.core import ids
from helix_temporal.core.activity_payloads import ExpireInput
from helix_temporal.core.redaction import describe
from helix_temporal.core.rules.run_start import move_run, revert_claim
from helix_temporal.core.session.records import Route, SessionRecord
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.definitions.agent import Agent
from helix_temporal.engine.protocol import Engine
from helix_temporal.engine.routing import Router
from helix_temporal.engine.temporal import engine as temporal
from helix_temporal.stores import SessionStore
from helix_temporal.stores.retry import PATIENCE, retry_while_unavailable
from helix_temporal.stores.transactor import Owner

logger = logging.getLogger("helix.client")

T = TypeVar("T")


class _How(TypedDict, total=False):
    create: Owner
    undo: bool
    """Take a claim back if Temporal refuses its workflow."""
    guess: bool
    """For a rule that keeps nothing that it reads, and so may first see a stale record."""
    patience: float
    """Seconds to wait for a store that doesn't answer."""


class Dispatcher:
    """An app's way to both services. Whatever it fails to do after a commit, a reconciler does."""

    def __init__(
        self,
        engine: Engine,
        store: SessionStore,
        app: str,
        pinned: Mapping[str, Route] | None = None,
        agents: Mapping[str, Agent] | None = None,
    ) -> None:
        self.engine = engine
        self.store = store
        self.app = app
        self.router = Router(store.deployments, app, pinned)
        self.agents = dict(agents or {})
        """The definitions that this process has seen, which give outputs their types."""
        self.observers: list[Callable[[Transaction], None]] = []
        """Each is shown every commit that lands through this link."""
        self._identity = ""

    @overload
    async def commit(
        self, session_id: str, rule: Callable[[Transaction], Awaitable[T]], **how: Unpack[_How]
    ) -> T: ...
    @overload
    async def commit(
        self, session_id: str, rule: Callable[[Transaction], T], **how: Unpack[_How]
    ) -> T: ...
    async def commit(
        self, session_id: str, rule: Callable[[Transaction], Any], **how: Unpack[_How]
    ) -> Any:
        """Apply `rule`, start the runs that it claimed, and set or clear its deadlines' timers."""
        transactor, create, guess = (
            self.store.transactor,
            how.get("create"),
            how.get("guess", False),
        )
        value, transactions = await retry_while_unavailable(
            lambda: transactor.transact(
                session_id, rule, create=create, routes=self.router.find, guess=guess
            ),
            how.get("patience", PATIENCE),
        )
        for observe, landed in product(self.observers, transactions):
            observe(landed)
        undo = how.get("undo", False)
        if len(transactions) == 1:
            await self._follow_up(transactions[0], undo=undo)
        else:
            await asyncio.gather(
                *(self._follow_up(c, undo=undo and not c.session.parent) for c in transactions)
            )
        return value

    async def deadline_queue(self, app: str) -> str:
        """The task queue that every version serves, so that no deadline holds one back."""
        self._identity = self._identity or await self.store.deployments.identity()
        return ids.task_queue(app, f"deadlines.{self._identity}")

    async def launch(self, session: SessionRecord, undo: Transaction | None = None) -> None:
        """Start the live run's workflow. If Temporal refuses, the claim in `undo` is taken back."""
        try:
            await temporal.start_workflow(self.engine, session)
        except Exception as error:
            if undo and isinstance(error, RPCError) and error.status in temporal.REFUSALS:
                await self._take_back(undo, error)
            logger.warning(
                "Temporal didn't confirm the start of a run of session %r. The run is stored, and "
                "a worker will start it. %s",
                *(session.id, describe(error)),
            )

    async def move(self, session: SessionRecord, route: Route) -> SessionRecord:
        """Hand a live run to a new workflow on `route`, and end the old one."""
        assert session.run

        def move(tx: Transaction) -> SessionRecord:
            move_run(tx, session.fence, route)
            return tx.session

        moved = await self.commit(session.id, move)
        await self.engine.terminate(session.run.workflow_id, "The run moved to another workflow.")
        return moved

    async def wake(self, session: SessionRecord) -> None:
        """Have a workflow that waits for children look at the store again."""
        assert session.run
        await self.engine.wake(session.run.workflow_id)

    async def set_timers(self, session: SessionRecord) -> None:
        """Set the timers of a session that the store made by itself."""
        await asyncio.gather(*(self._set_timer(session, n) for n in session.head.deadlines))

    async def _take_back(self, start: Transaction, error: RPCError) -> None:
        session_id, refusal = start.session.id, temporal.refusal(start.session, error)
        if await self.commit(session_id, lambda c: revert_claim(c, start, refusal.failure)):
            raise refusal from None

    async def _follow_up(self, tx: Transaction, *, undo: bool) -> None:
        session, before = tx.session, tx.before
        has_claimed = session.is_executing and not before.is_live(session.fence)
        if has_claimed and not (tx.deletes or tx.is_launched):
            await self.launch(session, tx if undo else None)
        if _has_news_for_workflow(tx):
            await self.wake(before)
        old, new = before.head.deadlines, {} if tx.deletes else session.head.deadlines
        if old != new:
            await asyncio.gather(
                *(self._set_timer(session, opening) for opening in new.keys() - old.keys()),
                *(self._clear_timer(session, opening) for opening in old.keys() - new.keys()),
            )

    async def _set_timer(self, session: SessionRecord, opening: int) -> None:
        expire = ExpireInput(
            session_id=session.id, incarnation=session.incarnation, opening=opening
        )
        at = session.head.deadlines[opening].timestamp()
        try:
            queue = await self.deadline_queue(session.app)
            await self.engine.start_timer(ids.deadline_id(session, opening), queue, at, expire)
        except Exception as error:
            logger.info(
                "A deadline of %r is left to the reconciler: %s", session.id, describe(error)
            )

    async def _clear_timer(self, session: SessionRecord, opening: int) -> None:
        # A timer that is left fires at nothing. One that is itself at work must be left.
        timer = ids.deadline_id(session, opening)
        if not (activity.in_activity() and activity.info().workflow_id == timer):
            await self.engine.terminate(timer, "The call is closed.")


def _has_news_for_workflow(tx: Transaction) -> bool:
    before, now = tx.before, tx.session
    if not (before.is_executing and before.head.awaited):
        return False
    if tx.deletes or not now.is_live(before.fence) or not now.head.awaited:
        return True
    return bool({c.id for c in now.head.runnable} - {c.id for c in before.head.runnable})
