"""`helix sessions`: the commands on stored sessions. None of them needs the app's code."""

from collections.abc import Callable

from cyclopts import App, Group

from helix_workers.cli.sessions.answers import answer, approve, deny
from helix_workers.cli.sessions.files import diff, export
from helix_workers.cli.sessions.history import branch, rewind
from helix_workers.cli.sessions.listing import list_, pending
from helix_workers.cli.sessions.removal import delete, prune
from helix_workers.cli.sessions.showing import checkpoints, show
from helix_workers.cli.sessions.spending import usage
from helix_workers.cli.sessions.steering import resume, retry, stop
from helix_workers.cli.sessions.verifying import verify

COMMANDS: dict[str, list[Callable[..., object]]] = {
    "Look": [list_, show, usage, checkpoints, diff, export, verify],
    "Answer": [pending, approve, deny, answer],
    "Steer": [stop, resume, retry, rewind, branch],
    "Remove": [delete, prune],
}

sessions = App(
    name="sessions",
    help="Look at stored sessions; answer, stop, rewind, branch or delete them.",
    version_flags=(),
)
for heading, commands in COMMANDS.items():
    group = Group.create_ordered(heading)
    for position, command in enumerate(commands):
        sessions.command(command, group=group, sort_key=position)
