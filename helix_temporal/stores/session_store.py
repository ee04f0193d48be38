"""The named operations on stored sessions, the same on every backend."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import Message
from helix_temporal.core.records import (
    Checkpoint,
    Log,
    RunRecord,
    SessionRecord,
    SessionStatus,
    Side,
)
from helix_temporal.core.rules import editing, starting
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend, Query, Stream
from helix_temporal.stores.deployments import Deployments
from helix_temporal.stores.history import History
from helix_temporal.stores.ledger import Ledger, guarded, parse_session
from helix_temporal.stores.states import read_state, state_change
from helix_temporal.stores.views import RunInfo, SessionInfo, SessionSummary

DEFAULT_APP = "default"
_MAX_LISTED = 2**31 - 1
"""A limit that every database can read."""


class SessionStore:
    """Each operation is atomic, and one that is refused writes nothing. Open it with `async with`.

    `stream` carries wake-ups and token deltas in place of the backend.
    """

    def __init__(
        self, backend: Backend, *, stream: Stream | None = None, limits: InputLimits | None = None
    ) -> None:
        self.limits = limits or InputLimits()
        self.ledger = Ledger(backend, stream or backend)
        self.history = History(self.ledger)
        self.deployments = Deployments(self.ledger)
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        backend, stream = self.ledger.backend, self.ledger.stream
        async with AsyncExitStack() as opened:
            for service in [backend] if stream is backend else [backend, stream]:
                await guarded(service.open())
                opened.push_async_callback(service.close)
            self._opened = opened.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._opened.aclose()

    async def create_session(
        self,
        session_id: str,
        agent: str,
        *,
        app: str = DEFAULT_APP,
        state: dict[str, Any] | None = None,
        messages: Sequence[Message] = (),
    ) -> SessionInfo:
        """Create a session, with a history if it is being imported. The id must be free."""
        for what, name in (("A session id", session_id), ("An agent", agent), ("An app", app)):
            self.limits.check_id(what, name)
        messages = self._checked(messages)
        initial = self.initial_state(state)

        def create(commit: Commit) -> Commit:
            if commit.session.revision:
                raise HelixError(
                    f"Session {session_id!r} already exists.", ErrorCode.STATE_SESSION_EXISTS
                )
            starting.create(commit, initial)
            if messages:
                editing.append_messages(commit, messages, ())
                commit.checkpoint("manual")
            return commit

        created = await self.ledger.commit(session_id, create, create=(app, agent))
        return SessionInfo.of(created.session, state=initial.value if initial else {})

    async def get_session(self, session_id: str) -> SessionInfo:
        """A session as it stands."""
        session = await self.ledger.load(session_id)
        state = await read_state(self.ledger, session, session.head.state)
        return SessionInfo.of(session, state=state)

    async def list_sessions(
        self,
        *,
        app: str | None = None,
        agent: str | None = None,
        status: SessionStatus | str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[SessionSummary]:
        """Sessions, newest first. For the next page, pass the last one's `cursor` as `after`."""
        _check_count("limit", limit, least=1)
        if status is not None and status not in list(SessionStatus):
            raise InvalidInputError(f"{status!r} is not one of {', '.join(SessionStatus)}.")
        if after is not None and not keys.is_position(after):
            raise InvalidInputError(f"{after!r} is not the cursor of a listed session.")
        query = Query(
            limit=min(limit, _MAX_LISTED),
            before=after,
            app=app and keys.escape(app),
            agent=agent and keys.escape(agent),
            status=status and str(status),
        )
        found = await guarded(self.ledger.backend.list_sessions(query))
        return [SessionSummary.of(parse_session(data)) for data in found]

    async def append_messages(
        self, session_id: str, messages: Sequence[Message], *, fence_run_id: str | None = None
    ) -> int:
        """Add messages, and give the new count. While a run executes, only it may do so."""
        messages = self._checked(messages)
        call_ids = [call.call_id for message in messages for call in message.calls]

        async def append(commit: Commit) -> int:
            editing.hold_or_idle(commit, fence_run_id)
            used = await self.ledger.raw_records(session_id, Side.CALL, call_ids)
            editing.append_messages(commit, messages, used)
            return commit.head.message_count

        return await self.ledger.commit(session_id, append)

    async def count_messages(self, session_id: str) -> int:
        """The live count."""
        return (await self.ledger.load(session_id)).head.message_count

    async def get_messages(
        self, session_id: str, *, offset: int = 0, limit: int | None = None, previews: bool = False
    ) -> list[Message]:
        """Live messages, all of them by default. `previews` leaves large parts unfetched."""
        _check_count("offset", offset)
        _check_count("limit", 0 if limit is None else limit)
        session = await self.ledger.load(session_id)
        last = None if limit is None else offset + limit
        return await self.history.read(session, offset, last, whole=not previews)

    async def list_checkpoints(self, session_id: str) -> list[Checkpoint]:
        """The checkpoints of the live history, oldest first."""
        session = await self.ledger.load(session_id)
        return [
            checkpoint
            for span in session.head.checkpoints
            for checkpoint in await self.ledger.entries(session, Log.CHECKPOINTS, Checkpoint, *span)
        ]

    async def list_runs(self, session_id: str) -> list[RunInfo]:
        """Every run, oldest first."""
        session = await self.ledger.load(session_id)
        runs = {
            run.number: run for run in await self.ledger.records(session_id, Side.RUN, RunRecord)
        }
        if session.run:
            runs[session.run.number] = session.run
        return [
            RunInfo.of(run, session)
            for number, run in sorted(runs.items())
            if number < session.run_count and not run.taken_back
        ]

    async def run_record(self, session: SessionRecord, run_id: str) -> RunRecord:
        """One of a session's runs, the latest or an earlier one."""
        if session.run and session.run.id == run_id:
            return session.run
        if run := await self.ledger.record(session.id, Side.RUN, RunRecord, run_id):
            return run
        raise HelixError(
            f"Session {session.id!r} has no run {run_id!r}.", ErrorCode.STATE_RUN_NOT_FOUND
        )

    def initial_state(self, state: dict[str, Any] | None) -> StateChange | None:
        """The change that gives a new session `state`."""
        if state is None:
            return None
        if not isinstance(state, dict):
            raise InvalidInputError(f"A state is a JSON object, not a {type(state).__name__}.")
        self.limits.check_state(state)
        return state_change({}, state)

    def _checked(self, given: Sequence[Message]) -> list[Message]:
        # A copy, since checking would use up a generator and leave nothing to write.
        messages = list(given)
        for message in messages:
            if not isinstance(message, Message):
                raise InvalidInputError(f"Expected a Message, not a {type(message).__name__}.")
            self.limits.check_message(message)
            for call in message.calls:
                self.limits.check_id("A call id", call.call_id)
        return messages


def _check_count(name: str, value: int, least: int = 0) -> None:
    if not isinstance(value, int) or value < least:
        raise InvalidInputError(f"{name} must be a whole number from {least} up, not {value!r}.")
