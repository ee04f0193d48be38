"""A handle on one run: its events, and its result."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, Generic

from helix_temporal.agent import OutputT
from helix_temporal.client.link import Link
from helix_temporal.core.errors import ErrorCode, Failure, HelixError, StoreUnavailableError
from helix_temporal.core.events import Event, PendingCall
from helix_temporal.core.messages import Output, Usage
from helix_temporal.core.records import RunRecord, RunStatus, SessionRecord
from helix_temporal.stores import keys
from helix_temporal.stores.feed import Cursor, Feed, changes
from helix_temporal.stores.views import RunInfo, pending_calls


@dataclass(frozen=True)
class RunResult(Generic[OutputT]):
    """How a run ended. A failure is a result, not an exception."""

    status: RunStatus
    output: OutputT
    """The text, or the agent's typed output. Unless the run completed, it is `None`."""
    error: Failure | None
    pending: list[PendingCall]
    """The calls that the run was suspended for."""
    usage: Usage


class Run(Generic[OutputT]):
    """Dropping the handle, or the process, does nothing to the run."""

    def __init__(self, link: Link, session: SessionRecord, run: RunRecord) -> None:
        self.id = run.id
        self.session_id = session.id
        self.workflow_id = run.workflow_id
        self._link = link
        self._session = session
        self._first_event = run.first_event

    def __repr__(self) -> str:
        return f"Run({self.id!r}, session_id={self.session_id!r})"

    async def events(self, *, after: str | None = None) -> AsyncGenerator[Event]:
        """The run's events, from the first or from `after` a cursor, until its last."""
        ledger = self._link.store.ledger
        cursor = Cursor(self._session.incarnation, self._first_event)
        if after is not None:
            given = Cursor.parse(after, await ledger.load(self.session_id))
            cursor = given if given.event >= cursor.event else cursor

        async def end(session: SessionRecord) -> int | None:
            return (await self._record(session)).end_event

        async with aclosing(Feed(ledger, self._session, cursor).until(end)) as events:
            async for event in events:
                yield event

    async def result(self) -> RunResult[OutputT]:
        """Wait for the run to end."""
        ledger, topic = self._link.store.ledger, keys.status_topic(self.session_id)
        async with aclosing(changes(ledger, self._session, topic)) as records:
            while True:
                session = await anext(records)
                with suppress(StoreUnavailableError):
                    if (run := await self._record(session)).status is not RunStatus.RUNNING:
                        return await self._result(session, run)

    async def _record(self, session: SessionRecord) -> RunRecord:
        run = await self._link.store.run_record(session, self.id)
        if run.status is RunStatus.RUNNING:
            await self._link.router.warn_if_unserved(session)
        return run

    async def _result(self, session: SessionRecord, run: RunRecord) -> RunResult[OutputT]:
        output = run.output and await self._link.store.ledger.whole(session.id, run.output)
        return RunResult(
            status=RunInfo.of(run, session).status,
            output=self._typed(output),
            error=run.error,
            pending=await pending_calls(self._link.store.ledger, session.id, run.pending),
            usage=run.usage,
        )

    def _typed(self, output: Output | None) -> Any:
        agent = self._link.agents.get(self._session.agent)
        if not (output and agent and agent.output_schema):
            return output.value if output else None
        try:
            return agent.output_schema.load(output.value)
        except ValueError as error:
            raise HelixError(
                f"Run {self.id} has an output that doesn't fit this process's agent "
                f"{agent.name!r} ({error}). Its workers have other code.",
                ErrorCode.FRAMEWORK_INVALID_OUTPUT,
            ) from None
