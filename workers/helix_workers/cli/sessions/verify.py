"""`helix sessions verify`: checks stored sessions against the invariants."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import SessionNotFoundError
from helix_temporal.stores.connection import open_store, settings_of
from helix_workers.cli.exit_codes import FAILED, OK
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.output.reports import report
from helix_workers.cli.output.terminal import counted, visible
from helix_workers.cli.sessions.lookup import each_session


async def verify(
    *sessions: Annotated[str, Parameter(help="Their ids. Default: all of the app's.")],
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Check sessions and their children against the invariants. It writes nothing."""
    results = []
    async with open_store(connection.options) as store:
        if sessions:
            results = [await store.verify_session(session) for session in sessions]
        else:
            async for listed in each_session(store, settings_of(connection.options).app):
                with suppress(SessionNotFoundError):
                    results.append(await store.verify_session(listed.id))
    found = [violation for result in results for violation in result]
    lines = [visible(f"{each.session_id}: {each.check}: {each.message}") for each in found]
    lines.append(f"{counted(len(results), 'session')} checked, {counted(len(found), 'problem')}.")
    data = {"checked": len(results), "violations": [each.model_dump() for each in found]}
    report(json, data, "\n".join(lines))
    return FAILED if found else OK
