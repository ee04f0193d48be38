"""`helix deploy`: the commands that manage an app's versions and their live runs."""

from cyclopts import App

from helix_workers.cli.deploy.dead_letters import dead_letters, discard, resend
from helix_workers.cli.deploy.runs import check, mend, stuck
from helix_workers.cli.deploy.versions import cutover, drain, retire, rollback, status
from helix_workers.cli.signals import Command, blocking

COMMANDS: list[Command] = [
    *(status, cutover, drain, rollback, retire, stuck, mend, check),
    *(dead_letters, resend, discard),
]

deploy = App(name="deploy", help="Move between versions, and mend stuck runs.", version_flags=())
for position, command in enumerate(COMMANDS):
    deploy.command(blocking(command), sort_key=position)
