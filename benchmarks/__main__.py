"""Runs the benchmarks, and prints the tables of `docs/performance.md`."""

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import cyclopts

from benchmarks import adapter, costs, lengths, memory, race, report, scaling, streaming
from benchmarks.plot import plot
from benchmarks.rig import Rig, machine, progress
from benchmarks.roster import ROSTER

PARTS = {
    "race": race.measure,
    "lengths": lengths.measure,
    "scaling": scaling.measure,
    "streaming": streaming.measure,
    "memory": memory.measure,
    "adapter": adapter.measure,
    "costs": costs.measure,
}
SEVERAL = cyclopts.Parameter(consume_multiple=True, negative=())
POSITIVE = cyclopts.Parameter(validator=cyclopts.validators.Number(gt=0))


async def main(
    *parts: Literal[*PARTS],
    contenders: Annotated[tuple[Literal[*ROSTER], ...], SEVERAL] = tuple(ROSTER),
    workloads: Annotated[tuple[Literal[*race.WORKLOADS], ...], SEVERAL] = tuple(race.WORKLOADS),
    laps: Annotated[int | None, POSITIVE] = None,
    saved: Annotated[bool, cyclopts.Parameter(negative=())] = False,
    out: Path = Path("build/benchmarks"),
):
    """Measure Helix, its peers and bare Temporal on the same servers.

    Args:
        parts: Default: all.
        contenders: Who takes part in `race` and `lengths`.
        workloads: What they run in `race`.
        laps: Run this many in those two. Default: as many as fit into a few minutes.
        saved: Measure nothing, and print the figures that are in the folder.
        out: The folder for `step-cost.svg`, and for each part's figures, saved as they come.
    """
    out.mkdir(parents=True, exist_ok=True)
    names = [name for name in ROSTER if name in contenders]
    agents = [name for name in names if ROSTER[name].kind != "floor"]
    exactly = {"laps": laps, "seconds": math.inf} if laps else {}
    chosen = {title: replace(race.WORKLOADS[title], **exactly) for title in workloads}
    options = {
        "race": {"names": names, "workloads": chosen},
        "lengths": {"names": agents, **exactly},
    }
    for part in parts or PARTS:
        file = out / f"{part}.json"
        if not saved:
            await _measure(part, options.get(part), file)
        if not file.exists():
            progress(f"{out} has no figures of {part}.")
            continue
        record = json.loads(file.read_text())
        if part == "lengths":
            plot(record["figures"]["ms"], out / "step-cost.svg")
        print(report.section(part, **record), end="\n\n", flush=True)


async def _measure(part, options, file):
    progress(f"Measuring {part}.")
    async with Rig.started() as rig:
        save = partial(_save, file, await machine(rig))
        save(await PARTS[part](rig, **options | {"save": save} if options else {}))


def _save(file, machine, figures):
    file.write_text(json.dumps({"machine": machine, "figures": figures}, indent=1))


if __name__ == "__main__":
    cyclopts.run(main)
