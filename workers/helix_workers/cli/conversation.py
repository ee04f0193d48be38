"""One session with one agent, served by this process: what `run` and `chat` share."""

import asyncio
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from helix_temporal import (
    Agent,
    AgentAlreadyRunningError,
    Event,
    Helix,
    PendingCall,
    Run,
    RunResult,
    Session,
)
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.records import Log, Route
from helix_temporal.stores.feed import Cursor
from helix_workers import local
from helix_workers.cli.calls import how_to_answer
from helix_workers.cli.logs import muted, show_log, show_warnings
from helix_workers.cli.options import Connection
from helix_workers.cli.questions import Question
from helix_workers.cli.terminal import Terminal
from helix_workers.cli.transcript import Transcript


class Conversation:
    """Sends messages, and shows each turn as it happens."""

    def __init__(
        self,
        helix: Helix,
        agent: Agent,
        session_id: str | None,
        connection: Connection,
        terminal: Terminal,
    ) -> None:
        self._helix = helix
        self._agent = agent
        self._session_id = session_id
        self._connection = connection
        self._terminal = terminal
        self._is_stored = False
        self._cursor: str | None = None
        """How far the session's events have been shown."""

    async def say(self, text: str) -> tuple[Run, RunResult]:
        """Run a turn until it ends or pauses, after the run before it."""
        while True:
            try:
                run = await self._send(text)
            except AgentAlreadyRunningError:
                await self.catch_up(self._terminal.aside())
            else:
                await self._show(run.events(), self._terminal)
                return run, await run.result()

    async def catch_up(self, terminal: Terminal) -> None:
        """Follow the session's run to its end on `terminal`, if one is executing."""
        if self._session_id is None:
            return
        session = await self._helix.store.ledger.find(self._session.id)
        if session is None:
            return
        if (session.app, session.agent) != (self._helix.app, self._agent.name):
            raise InvalidInputError(
                f"Session {session.id!r} belongs to agent {session.agent!r} of app "
                f"{session.app!r}. Use that agent, or another --session."
            )
        self._found(session.id)
        self._cursor = str(Cursor(session.incarnation, session.lengths[Log.EVENTS]))
        if session.is_executing and session.run:
            self._terminal.warn(
                "The previous turn is still running, so it goes first. If its process is gone, "
                "this one takes over within about 15 s."
            )
            route = session.run.route
            with muted(repr(route.task_queue) if await self._can_take_over(route) else None):
                await self._show((await self._session.run()).events(), terminal)

    async def follow_on(self) -> list[PendingCall]:
        """Follow the runs that answers have resumed, and give the calls that wait after them."""
        while self._is_stored:
            calls, shown = await self.pending(), self._cursor
            await self._show(self._session.events(after=shown), self._terminal)
            if self._cursor == shown:
                return calls
        return []

    async def pending(self) -> list[PendingCall]:
        """The calls that wait for an answer."""
        return (await self._session.info()).pending if self._is_stored else []

    def question(self, call: PendingCall) -> Question:
        """One of those calls, to be put to the user."""
        return Question(self._helix, self._session.id, call, self._terminal)

    def say_how_to_answer(self, calls: Sequence[PendingCall]) -> None:
        """For a session that is left paused."""
        self._terminal.warn(
            f"The session is paused. Answer in `helix chat` with {self._session_option}, or with:\n"
            + how_to_answer(self._session.id, calls, self._connection)
        )

    def say_how_to_continue(self) -> None:
        """Unless nothing was said."""
        if self._is_stored:
            self._terminal.note(f"To continue, run the same command with {self._session_option}")

    @property
    def _session(self) -> Session:
        assert self._session_id is not None
        return self._helix.session(self._session_id)

    @property
    def _session_option(self) -> str:
        return f"--session {shlex.quote(self._session.id)}"

    async def _send(self, text: str) -> Run:
        """An interruption waits for the claim, so that we can say whether the turn is stored."""
        sending = asyncio.create_task(
            self._helix.execute(self._agent, text, session_id=self._session_id)
        )
        try:
            run = await asyncio.shield(sending)
        except asyncio.CancelledError:
            await asyncio.wait([sending])
            if not sending.exception():
                self._found(sending.result().session_id)
                self._terminal.warn("Stopping. The turn is stored.")
            raise
        self._found(run.session_id)
        return run

    async def _show(self, events: AsyncGenerator[Event], terminal: Terminal) -> None:
        transcript = Transcript(terminal, self._session)
        try:
            async with aclosing(events):
                async for event in events:
                    await transcript.show(event)
                    self._cursor = event.cursor
                    if event.type == "run_failed":
                        terminal.end_line()
                        terminal.error(event.error)
        except asyncio.CancelledError:
            terminal.end_line()
            unsent = "" if terminal is self._terminal else " No new message was sent."
            terminal.warn(f"Stopping. The turn is stored.{unsent}")
            raise
        terminal.end_line()

    async def _can_take_over(self, route: Route) -> bool:
        """Our worker leaves alone the runs of a named version, and of another program."""
        version = (await self._helix.store.deployments.load(self._helix.app)).find(route.version)
        return route.origin == self._agent.origin and not (version and version.named)

    def _found(self, session_id: str) -> None:
        if not self._is_stored:
            self._session_id, self._is_stored = session_id, True
            self._terminal.note(f"session {session_id}")


@asynccontextmanager
async def converse(
    agent: Agent,
    session_id: str | None,
    connection: Connection,
    terminal: Terminal,
    *,
    verbose: bool,
) -> AsyncIterator[Conversation]:
    """Serve `agent` for the length of the block."""
    if verbose:
        show_log(terminal, verbose=True)
    else:
        show_warnings(terminal)
    async with local([agent], **connection.options) as helix:
        conversation = Conversation(helix, agent, session_id, connection, terminal)
        try:
            yield conversation
        except asyncio.CancelledError:
            conversation.say_how_to_continue()
            raise
