"""Blocking handles on sessions, runs and versions. Each passes its calls to the async one."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from helix_temporal import client
from helix_temporal.client import deploys
from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.rules.answers import AnswerStatus
from helix_temporal.core.session.events import Event
from helix_temporal.definitions.agent import Agent, OutputT
from helix_temporal.definitions.attachments import Prompt
from helix_temporal.sync.portal import Portal

P = ParamSpec("P")
T = TypeVar("T")


class ResultTimeoutError(HelixError, TimeoutError):
    """The wait for a result is over. The run goes on."""

    default_code = ErrorCode.STATE_ALREADY_RUNNING
    default_retryable = True


class Handle:
    """Finds its async twin at each call, so that it can be made before the client connects."""

    def __init__(self, portal: Callable[[], Portal], twin: Callable[[client.Helix], Any]) -> None:
        self._portal = portal
        self._twin = twin

    def _call(self, method: Callable[[Any], Awaitable[T]]) -> T:
        portal = self._portal()
        return portal.call(lambda: method(self._twin(portal.helix)))

    def _run(self, method: Callable[[Any], Awaitable[client.Run[OutputT]]]) -> "Run[OutputT]":
        return Run(self._portal(), self._call(method))

    def _events(self, **options: Any) -> Generator[Event, None, None]:
        portal = self._portal()
        return portal.iterate(self._twin(portal.helix).events(**options))


def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Handle, P], T]:
    """An async method that gives plain data, as a blocking one with the same parameters."""

    @wraps(method)
    def wait(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._call(lambda twin: method(twin, *args, **kwargs))

    return wait


class Run(Handle, Generic[OutputT]):
    """Dropping the handle, or the process, does nothing to the run."""

    def __init__(self, portal: Portal, run: client.Run[OutputT]) -> None:
        super().__init__(lambda: portal, lambda _: run)
        self.id = run.id
        self.session_id = run.session_id
        self._async = run

    def __repr__(self) -> str:
        return repr(self._async)

    @property
    def workflow_id(self) -> str:
        """Empty while the run's message is queued."""
        return self._async.workflow_id

    interrupt = blocking(client.Run.interrupt)
    cancel = blocking(client.Run.cancel)

    def events(self, *, after: str | None = None) -> Generator[Event, None, None]:
        """The run's events, from the first or from `after` a cursor, until its last."""
        return self._events(after=after)

    def result(self, timeout: float | timedelta | None = None) -> client.RunResult[OutputT]:
        """Wait for the run to end, or raise `ResultTimeoutError` after `timeout` seconds."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise InvalidInputError(f"timeout= takes seconds above 0, or None, not {timeout!r}.")
        try:
            return self._call(lambda _: asyncio.wait_for(self._async.result(), seconds))
        except TimeoutError:
            raise ResultTimeoutError(
                f"Run {self.id} gave no result within {seconds} s, and has not been stopped. "
                "Call result() again, or interrupt()."
            ) from None


@dataclass(frozen=True)
class Answered(Generic[OutputT]):
    """What became of an answer."""

    status: AnswerStatus
    run: Run[OutputT] | None = None
    """The run that it resumed, if it was the last answer that the session needed."""


class Session(Handle, Generic[OutputT]):
    """Making the handle asks nothing of the store. Each method raises if the session is missing."""

    def __init__(
        self, portal: Callable[[], Portal], session_id: str, agent: Agent[OutputT] | None = None
    ) -> None:
        super().__init__(portal, lambda helix: helix.session(session_id, agent))
        self.id = session_id
        self._agent = agent

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    info = blocking(client.Session.info)
    messages = blocking(client.Session.messages)
    checkpoints = blocking(client.Session.checkpoints)
    runs = blocking(client.Session.runs)
    usage = blocking(client.Session.usage)
    children = blocking(client.Session.children)
    queued = blocking(client.Session.queued)
    withdraw = blocking(client.Session.withdraw)
    interrupt = blocking(client.Session.interrupt)
    cancel = blocking(client.Session.cancel)
    rewind = blocking(client.Session.rewind)
    set_limits = blocking(client.Session.set_limits)
    delete = blocking(client.Session.delete)
    files = blocking(client.Session.files)
    read_file = blocking(client.Session.read_file)
    diff = blocking(client.Session.diff)
    export = blocking(client.Session.export)

    def run(self, run_id: str | None = None) -> Run[OutputT]:
        """One of its runs: by default the latest that no rewind has taken back."""
        return self._run(lambda session: session.run(run_id))

    def events(
        self, *, after: str | None = None, follow: bool = False
    ) -> Generator[Event, None, None]:
        """The events of all runs, until none is executing. With `follow`, for ever."""
        return self._events(after=after, follow=follow)

    def submit_tool_result(
        self, call_id: str, result: object = None, *, error: str | None = None
    ) -> Answered[OutputT]:
        """Answer a client tool. The result must fit its return type."""
        return self._answer(lambda s: s.submit_tool_result(call_id, result, error=error))

    def approve(self, call_id: str) -> Answered[OutputT]:
        """Let a call run, with the arguments that `pending` shows."""
        return self._answer(lambda session: session.approve(call_id))

    def deny(self, call_id: str, reason: str | None = None) -> Answered[OutputT]:
        """Keep a call from running. The model is told the reason."""
        return self._answer(lambda session: session.deny(call_id, reason))

    def resume(
        self,
        message: Prompt | None = None,
        *,
        from_checkpoint: str | None = None,
        expected_version: int | None = None,
    ) -> Run[OutputT]:
        """Continue an interrupted session. A paused or finished one gives its latest run."""
        return self._run(
            lambda session: session.resume(
                message, from_checkpoint=from_checkpoint, expected_version=expected_version
            )
        )

    def retry(
        self,
        message: Prompt | None = None,
        *,
        checkpoint_id: str | None = None,
        expected_version: int | None = None,
    ) -> Run[OutputT]:
        """Try a failed session's turn again. `message` replaces the user's, if that is resent."""
        return self._run(
            lambda session: session.retry(
                message, checkpoint_id=checkpoint_id, expected_version=expected_version
            )
        )

    def edit(
        self,
        message_index: int,
        text: Prompt,
        *,
        expected_version: int | None = None,
        idempotency_key: str | None = None,
        message_id: str | None = None,
    ) -> Run[OutputT]:
        """Go back to just before a user's message, and run `text` in its place."""
        return self._run(
            lambda session: session.edit(
                message_index,
                text,
                expected_version=expected_version,
                idempotency_key=idempotency_key,
                message_id=message_id,
            )
        )

    def branch(
        self,
        checkpoint_id: str | None = None,
        *,
        message_index: int | None = None,
        session_id: str | None = None,
    ) -> "Session[OutputT]":
        """A copy: up to a checkpoint, with the first `message_index` messages, or as it stands."""
        copy = self._call(
            lambda s: s.branch(checkpoint_id, message_index=message_index, session_id=session_id)
        )
        return Session(self._portal, copy.id, self._agent)

    def _answer(
        self, method: Callable[[client.Session[OutputT]], Awaitable[client.Answered[OutputT]]]
    ) -> Answered[OutputT]:
        answered = self._call(method)
        run = Run(self._portal(), answered.run) if answered.run else None
        return Answered(answered.status, run)


class Deploys(Handle):
    """`helix.deploy`. A drain's `on_progress` is called on the client's own thread."""

    status = blocking(deploys.Deploys.status)
    runs = blocking(deploys.Deploys.runs)
    cutover = blocking(deploys.Deploys.cutover)
    rollback = blocking(deploys.Deploys.rollback)
    drain = blocking(deploys.Deploys.drain)
    retire = blocking(deploys.Deploys.retire)
    stuck = blocking(deploys.Deploys.stuck)
    mend = blocking(deploys.Deploys.mend)
