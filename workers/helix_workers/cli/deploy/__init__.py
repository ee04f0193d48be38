"""`helix deploy`: the commands on an app's versions, and on the runs that they hold."""

from collections.abc import Callable

from cyclopts import App

from helix_workers.cli.deploy.runs import check, mend, stuck
from helix_workers.cli.deploy.versions import cutover, drain, retire, rollback, status
from helix_workers.cli.signals import blocking

COMMANDS: list[Callable[..., object]] = [
    *(status, cutover, drain, rollback, retire),
    *(stuck, mend, check),
]

deploy = App(name="deploy", help="Move between versions, and mend stuck runs.", version_flags=())
for position, command in enumerate(COMMANDS):
    deploy.command(blocking(command), sort_key=position)
