"""The `helix deploy` commands that examine the runs in flight, and mend those that are stuck."""

from contextlib import nullcontext
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import Failure, Helix, HelixError
from helix_temporal.client.diagnosis import LiveRun
from helix_workers import check_replay
from helix_workers.cli.deploy.operating import describe_run, operate, report
from helix_workers.cli.exit_codes import NEEDS_ATTENTION, OK, UsageError
from helix_workers.cli.load_workflows import workflows_in
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.output.terminal import answers_only, counted, one_line, standard_terminal


def stuck(*, json: AsJson = False, connection: Connection = FROM_ENVIRONMENT) -> int:
    """List the runs that aren't moving, each with its cause. Exits 5 if there are any."""
    runs = operate(connection, lambda helix: helix.deploy.stuck())
    lines = [f"{describe_run(run)}: {one_line(run.detail)} ({run.cause})" for run in runs]
    report({"stuck": runs}, lines or ["No run is stuck."], json=json)
    return NEEDS_ATTENTION if runs else OK


def mend(
    session: Annotated[str | None, Parameter(help="The session whose run is to be moved.")] = None,
    /,
    *,
    every: Annotated[bool, Parameter(name="--all", help="Mend every stuck run.")] = False,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Carry a run on in a new workflow, on the current version. Its steps are kept."""
    if every == (session is not None):
        raise UsageError("Give either a session or --all. See `helix deploy mend --help`.")
    refused: dict[str, Failure] = {}

    async def move(helix: Helix) -> list[LiveRun]:
        if session is not None:
            return [await helix.deploy.mend(session)]
        moved = []
        for run in await helix.deploy.stuck():
            try:
                moved.append(await helix.deploy.mend(run.session_id))
            except HelixError as error:
                refused[run.session_id] = error.failure
        return moved

    mended = operate(connection, move)
    lines = [f"Mended {describe_run(run)}." for run in mended]
    lines += [f"Can't mend session {name}: {why.message}" for name, why in refused.items()]
    failures = [{"session_id": name, "error": why} for name, why in refused.items()]
    report({"mended": mended, "refused": failures}, lines or ["No run is stuck."], json=json)
    return NEEDS_ATTENTION if refused else OK


def check(
    source: Annotated[
        str | None, Parameter(name="APP", help="The new code, if it has loops of its own.")
    ] = None,
    /,
    *,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> int:
    """Replay the runs in flight against this code. Exits 5 if one doesn't replay."""
    # An app may print as it is imported.
    with answers_only() if source else nullcontext(standard_terminal()) as terminal:
        workflows = list(workflows_in(source).values()) if source else []
        runs = operate(connection, lambda helix: check_replay(helix, workflows=workflows))
        lines = [f"{describe_run(r.run)}: {one_line(r.error)}" for r in runs if r.error]
        is_ok = not lines
        lines.append(f"Replayed {counted(len(runs), 'run')}, of which {len(lines)} failed.")
        report({"ok": is_ok, "replayed": runs}, lines, json=json, terminal=terminal)
    return OK if is_ok else NEEDS_ATTENTION
