"""The blocking client: it connects on first use, once in each process."""

import ctypes
import os
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from weakref import WeakSet

from pydantic import BaseModel

from helix_temporal import client
from helix_temporal.agent import Agent, OutputT
from helix_temporal.attachments import Prompt
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.rules.messaging import IfBusy
from helix_temporal.services import ConnectOptions, settings_of
from helix_temporal.sync.handles import Deploys, Handle, Run, Session, blocking
from helix_temporal.sync.portal import CLOSED, Opening, Portal
from helix_temporal.workspaces.transfers import FolderName

T = TypeVar("T")

BEFORE_FORK = (
    "Before a fork, use Helix only in a `with` block that has ended by then, and leave a "
    "long-lived client unused."
)

_clients: WeakSet["Helix"] = WeakSet()
_open: dict[Portal, bool] = {}
"""Each open portal, and whether it holds SQLite. A fork's child keeps its parent's here, since
collecting them would close connections that the parent is using."""


class Helix(Handle):
    """Starts and reads the sessions of one app, from any thread. Get one from `connect`."""

    def __init__(self, opening: Opening, options: ConnectOptions, *, can_reopen: bool) -> None:
        super().__init__(self._connected, lambda helix: helix)
        self.deploy = Deploys(self._connected, lambda helix: helix.deploy)
        settings_of(options)  # A mistyped option is refused here, and not at the first request.
        self._opening, self._options, self._can_reopen = opening, options, can_reopen
        self._lock = threading.Lock()
        self._current: Portal | None = None
        self._is_closed = False
        _clients.add(self)

    def __enter__(self) -> Self:
        self._connected()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def app(self) -> str:
        """The app's name."""
        return self._connected().helix.app

    sessions = blocking(client.Helix.sessions)

    def execute(
        self,
        agent: Agent[OutputT] | str,
        message: Prompt,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        message_id: str | None = None,
        if_busy: IfBusy = "error",
        expected_version: int | None = None,
        state: BaseModel | dict[str, Any] | None = None,
        workspace: FolderName | None = None,
        owner: str | None = None,
    ) -> Run[OutputT]:
        """Start a turn, and return once it is stored."""
        return self._run(
            lambda helix: helix.execute(
                agent,
                message,
                session_id=session_id,
                idempotency_key=idempotency_key,
                message_id=message_id,
                if_busy=if_busy,
                expected_version=expected_version,
                state=state,
                workspace=workspace,
                owner=owner,
            )
        )

    def session(self, session_id: str, agent: Agent[OutputT] | None = None) -> Session[OutputT]:
        """A handle on a session. Making it doesn't connect."""
        return Session(self._connected, session_id, agent)

    def call(self, function: Callable[[client.Helix], Awaitable[T]]) -> T:
        """Wait for a function of the async client, such as one that uses `store` or `temporal`."""
        return self._call(function)

    def close(self) -> None:
        """Disconnect for good. Calls that are waiting raise, and their runs carry on."""
        with self._lock:
            self._is_closed, portal = True, self._current
        if portal and not portal.is_inherited:
            portal.close()
            _open.pop(portal, None)

    def _connected(self) -> Portal:
        with self._lock:
            if self._is_closed:
                raise InvalidInputError(CLOSED)
            if self._current is None or self._current.is_inherited:
                is_sqlite = _is_sqlite(self._options)
                self._check_forks(is_sqlite)
                self._current = Portal(self._opening)
                _open[self._current] = is_sqlite
            return self._current

    def _check_forks(self, is_sqlite: bool) -> None:
        if is_sqlite and any(held and p.is_inherited for p, held in list(_open.items())):
            raise InvalidInputError(
                "This process was forked while its parent had a SQLite store open, and using "
                f"SQLite here could corrupt it. {BEFORE_FORK}"
            )
        if self._current and not self._can_reopen:
            raise InvalidInputError(
                "This client was in use when the process forked, and its worker, or the Temporal "
                f"client or store that it was given, stayed behind. {BEFORE_FORK}"
            )


def connect(**options: Unpack[ConnectOptions]) -> Helix:
    """A client for workers that run elsewhere. Use it in a `with` block, or keep it."""
    services = options.get("temporal"), options.get("store"), options.get("stream")
    are_addresses = all(isinstance(service, str | None) for service in services)
    return Helix(partial(client.connect, **options), options, can_reopen=are_addresses)


def _is_sqlite(options: ConnectOptions) -> bool:
    is_named = isinstance(options.get("store"), str | None)
    return is_named and settings_of(options).store.startswith("sqlite")


def _after_fork() -> None:
    for helix in _clients:  # A thread that held the lock at the fork isn't there to release it.
        helix._lock = threading.Lock()
    # Never collected, not even at exit: Temporal's runtime would join threads that aren't there.
    for portal in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(portal))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
