"""One session with one agent, served by this process: what `run` and `chat` share."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from helix_temporal import (
    Agent,
    AgentAlreadyRunningError,
    Helix,
    Run,
    RunResult,
    SessionNotFoundError,
    SessionStatus,
)
from helix_temporal.core.errors import InvalidInputError
from helix_workers import local
from helix_workers.cli.logs import show_log, show_warnings
from helix_workers.cli.options import Connection
from helix_workers.cli.terminal import Terminal
from helix_workers.cli.transcript import Transcript


class Conversation:
    """Sends messages, and shows each turn as it happens."""

    def __init__(
        self, helix: Helix, agent: Agent, session_id: str | None, terminal: Terminal
    ) -> None:
        self._helix = helix
        self._agent = agent
        self._session_id = session_id
        self._terminal = terminal
        self._is_stored = False

    async def say(self, text: str) -> tuple[Run, RunResult]:
        """Run a turn to its end, after the one before it."""
        while True:
            try:
                run = await self._send(text)
            except AgentAlreadyRunningError:
                await self.catch_up()
            else:
                return run, await self._follow(run, self._terminal)

    async def catch_up(self) -> None:
        """Follow the session's run to its end, if one is executing."""
        if self._session_id is None:
            return
        session = self._helix.session(self._session_id)
        try:
            info = await session.info()
        except SessionNotFoundError:
            return
        if (info.app, info.agent) != (self._helix.app, self._agent.name):
            raise InvalidInputError(
                f"Session {session.id!r} belongs to agent {info.agent!r} of app {info.app!r}. "
                "Use that agent, or another --session."
            )
        self._found(session.id)
        if info.status is SessionStatus.ACTIVE:
            self._terminal.warn(
                "The previous turn is still running, so it goes first. If its process is gone, "
                "this one takes over within about 15 s."
            )
            await self._follow(await self._previous_run(session.id), self._terminal.aside())

    def say_how_to_continue(self) -> None:
        """Unless nothing was said."""
        if self._is_stored and self._session_id:
            option = f"--session {shlex.quote(self._session_id)}"
            self._terminal.note(f"To continue, run the same command with {option}")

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

    async def _follow(self, run: Run, terminal: Terminal) -> RunResult:
        transcript = Transcript(terminal, self._helix.session(run.session_id))
        try:
            async with aclosing(run.events()) as events:
                async for event in events:
                    await transcript.show(event)
            result = await run.result()
        except asyncio.CancelledError:
            terminal.end_line()
            unsent = "" if terminal is self._terminal else " No new message was sent."
            terminal.warn(f"Stopping. The turn is stored.{unsent}")
            raise
        terminal.end_line()
        if result.error:
            terminal.error(result.error)
        return result

    async def _previous_run(self, session_id: str) -> Run:
        return await self._helix.session(session_id).run()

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
        conversation = Conversation(helix, agent, session_id, terminal)
        try:
            yield conversation
        except asyncio.CancelledError:
            conversation.say_how_to_continue()
            raise
