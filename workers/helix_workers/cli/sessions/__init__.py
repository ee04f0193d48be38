"""`helix sessions`: the commands on stored sessions. None of them needs the app's code."""

from collections.abc import Callable

from cyclopts import App

from helix_workers.cli.sessions.answers import answer, approve, deny
from helix_workers.cli.sessions.listing import pending

COMMANDS: list[Callable[..., object]] = [pending, approve, deny, answer]

sessions = App(
    name="sessions",
    help="Look at stored sessions, and answer what they wait for.",
    version_flags=(),
)
for position, command in enumerate(COMMANDS):
    sessions.command(command, sort_key=position)
