"""Runs the benchmarks, and prints the tables of `docs/performance.md`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Literal

import cyclopts

from benchmarks import adapter, costs, lengths, memory, race, report, streaming
from benchmarks.field import MODULES, OURS, PEERS
from benchmarks.plot import plot
from benchmarks.rig import Rig, machine

PARTS = {
    "race": partial(race.measure, names=MODULES),
    "lengths": partial(lengths.measure, names=(*OURS, *PEERS)),
    "streaming": streaming.measure,
    "memory": memory.measure,
    "adapter": adapter.measure,
    "costs": costs.measure,
}


async def main(*parts: Literal[*PARTS], out: Path = Path("build/benchmarks")):
    """Measure Helix, its peers and bare Temporal on the same servers.

    Args:
        parts: Default: all, which takes about 35 minutes on two cores.
        out: The folder for `figures.json` and `step-cost.svg`.
    """
    out.mkdir(parents=True, exist_ok=True)
    figures = {}
    for part in parts or PARTS:
        print(f"Measuring {part}.", file=sys.stderr)
        async with Rig.started() as rig:
            figures["machine"] = await machine(rig)
            figures[part] = await PARTS[part](rig)
        (out / "figures.json").write_text(json.dumps(figures, indent=1))
    if "lengths" in figures:
        plot(figures["lengths"], out / "step-cost.svg")
    print(report.tables(figures))


if __name__ == "__main__":
    cyclopts.run(main)
