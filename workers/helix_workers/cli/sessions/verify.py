"""`helix sessions verify`: checks that what is stored of sessions holds together."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import SessionNotFoundError, SessionStore
from helix_temporal.core.invariants import Violation
from helix_temporal.stores.connection import open_store, settings_of
from helix_workers.cli.exit_codes import FAILED, OK
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.output.terminal import counted, visible
from helix_workers.cli.sessions.lookup import each_session
from helix_workers.cli.sessions.reports import report
from helix_workers.cli.signals import until_signalled


def verify(
    *sessions: Annotated[str, Parameter(help="Their ids. Default: all of the app's.")],
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Check sessions and their children against the invariants. It writes nothing."""

    async def check() -> list[list[Violation]]:
        async with open_store(connection.options) as store:
            if sessions:
                return [await store.verify_session(session) for session in sessions]
            return [each async for each in _all(store, settings_of(connection.options).app)]

    verdicts = until_signalled(check())
    found = [violation for verdict in verdicts for violation in verdict]
    lines = [visible(f"{each.session_id}: {each.check}: {each.message}") for each in found]
    lines.append(f"{counted(len(verdicts), 'session')} checked, {counted(len(found), 'problem')}.")
    data = {"checked": len(verdicts), "violations": [each.model_dump() for each in found]}
    report(json, data, "\n".join(lines))
    return FAILED if found else OK


async def _all(store: SessionStore, app: str) -> AsyncIterator[list[Violation]]:
    async for listed in each_session(store, app):
        with suppress(SessionNotFoundError):
            yield await store.verify_session(listed.id)
