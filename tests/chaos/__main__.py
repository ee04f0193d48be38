"""Runs agents through crashes, freezes, outages and a deploy, and audits what comes of it."""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.app import start_log
from tests.chaos.forms import FULL, SHORT
from tests.chaos.run import run

ENGINES = ("temporal", "dbos", "process")
STORES = ("postgres", "redis")


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="temporal")
    parser.add_argument("--store", choices=STORES, help="default: one after the other")
    parser.add_argument("--turns", type=int, help=f"the least to send; default: {FULL.turns}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--minutes", type=float, help="begin no further round of faults after this")
    parser.add_argument("--short", action="store_true", help="each fault once, all overlapping")
    options = parser.parse_args()
    for name in ("turns", "minutes"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above zero")
    return options


async def passes(engine, store, form, seed):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    folder = Path(tempfile.mkdtemp(prefix=f"helix-chaos-{store}-"))
    print(f"Seed {seed}. Logs and data stay if the run fails, in {folder}", flush=True)
    start_log("%(message)s", filename=folder / "client.log")
    report = await run(folder, engine, store, form, seed)
    print(report, flush=True)
    if report.has_passed:
        shutil.rmtree(folder)
    return report.has_passed


def main():
    options = parse()
    # Its warnings about each retried call would bury the report.
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
    form = SHORT if options.short else FULL
    form = replace(form, turns=options.turns or form.turns)
    if options.minutes:
        form = replace(form, time_limit=60 * options.minutes)
    stores = [options.store] if options.store else STORES
    try:
        outcomes = [asyncio.run(passes(options.engine, s, form, options.seed)) for s in stores]
    except (KeyboardInterrupt, asyncio.CancelledError):
        return "The run was stopped before its audit."
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
