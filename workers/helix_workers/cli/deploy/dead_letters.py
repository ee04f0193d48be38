"""The `helix deploy` commands for events that were set aside because their hook stops workers."""

from typing import Annotated

from cyclopts import Parameter

from helix_temporal.stores.dead_letters import DeadLetter
from helix_workers.cli.deploy.operating import open_client, report
from helix_workers.cli.exit_codes import NEEDS_ATTENTION, OK
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.output.reports import local_time

SessionId = Annotated[str, Parameter(help="The session whose events were set aside.")]
Position = Annotated[
    int | None, Parameter(help="The event's position. Default: all of the session's dead letters.")
]


async def dead_letters(*, json: AsJson = False, connection: Connection = FROM_ENVIRONMENT) -> int:
    """List the events set aside because their hook stops workers. Exits 5 if there are any."""
    async with open_client(connection) as helix:
        letters = await helix.deploy.dead_letters()
    lines = [f"{_describe(each)}{', resent' if each.is_resent else ''}" for each in letters]
    report({"dead_letters": letters}, lines or ["There are no dead letters."], json=json)
    return NEEDS_ATTENTION if letters else OK


async def resend(
    session: SessionId,
    /,
    *,
    position: Position = None,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Send a session's dead letters to their hooks again."""
    async with open_client(connection) as helix:
        letters = await helix.deploy.resend(session, position)
    report({"resent": letters}, [f"Resent {_describe(each)}." for each in letters], json=json)


async def discard(
    session: SessionId,
    /,
    *,
    position: Position = None,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Remove a session's dead letters without delivering them."""
    async with open_client(connection) as helix:
        letters = await helix.deploy.discard(session, position)
    report({"discarded": letters}, [f"Discarded {_describe(each)}." for each in letters], json=json)


def _describe(letter: DeadLetter) -> str:
    about = f"agent {letter.agent}, position {letter.position}, set aside {local_time(letter.at)}"
    return f"{letter.hook} of session {letter.session_id} ({about})"
