"""`helix sessions pending`: the calls that wait for an answer. It reads only the store."""

import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import SessionNotFoundError, SessionStatus, SessionStore
from helix_temporal.services import open_store, settings_of
from helix_temporal.stores.views import SessionInfo
from helix_workers.cli.calls import call_as_data, describe_call, visible
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.sessions.finding import find_session
from helix_workers.cli.signals import until_signalled
from helix_workers.cli.terminal import Terminal

PAGE = 100


def pending(
    session: Annotated[str | None, Parameter(help="Default: all the app's paused ones.")] = None,
    /,
    *,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """List the calls that wait for an answer."""
    app = settings_of(connection.options).app

    async def read() -> list[SessionInfo]:
        async with open_store(connection.options) as store:
            if session is not None:
                return [await find_session(store, app, session)]
            return [each async for each in _paused(store, app)]

    waiting = [each for each in until_signalled(read()) if each.pending]
    terminal = Terminal(sys.stdout, sys.stderr)
    if json:
        calls = [
            {"session_id": each.id, "agent": each.agent, **call_as_data(call)}
            for each in waiting
            for call in each.pending
        ]
        terminal.write(f"{dumps({'pending': calls})}\n")
    elif waiting:
        terminal.write("\n".join(map(_describe, waiting)))
    else:
        terminal.note("No call waits for an answer.")


async def _paused(store: SessionStore, app: str) -> AsyncIterator[SessionInfo]:
    after = None
    while page := await store.list_sessions(
        app=app, status=SessionStatus.PAUSED, limit=PAGE, after=after
    ):
        for listed in page:
            with suppress(SessionNotFoundError):
                yield await store.get_session(listed.id)
        after = page[-1].cursor


def _describe(session: SessionInfo) -> str:
    heading = visible(f"session {session.id} (agent {session.agent})")
    return "\n".join([heading, *map(describe_call, session.pending), ""])
