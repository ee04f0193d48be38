"""What a step costs by the number of messages that came before it."""

from collections import defaultdict
from itertools import product
from statistics import median

from benchmarks.contenders.workload import Work
from benchmarks.field import TurnFailedError, field, rounds
from benchmarks.rig import progress

LENGTHS = (100, 300, 1_000, 3_000, 10_000)
STEPS = 10
LAPS = 3
SECONDS = 240
"""There are fewer laps if those of all contenders together would take longer than this."""


async def measure(
    rig, names, lengths=LENGTHS, laps=LAPS, seconds=SECONDS, save=lambda figures: None
):
    """For each contender and length, the milliseconds from one request to the next.

    A contender that fails at a length is not tried from there on. `save` is given the figures so
    far, after each turn.
    """
    gaps, costs, failures = defaultdict(list), {name: {} for name in names}, {}
    figures = {"ms": costs, "failures": failures, "laps": 0}
    async with field(rig, names) as contenders:
        for order in rounds(names, laps, seconds):
            figures["laps"] += 1
            for length, name in product(lengths, order):
                if name in failures and length >= failures[name]["length"]:
                    continue
                try:
                    lap = await contenders[name].run(Work(STEPS, history=length))
                except TurnFailedError as error:
                    failures[name] = {"length": length, "failure": str(error)}
                    progress(f"{length:,} messages, {name}: {error}")
                else:
                    gaps[name, length] += lap.gaps
                    ms = costs[name][str(length)] = 1000 * median(gaps[name, length])
                    progress(f"{length:,} messages, {name}: {ms:.1f} ms, lap {figures['laps']}")
                save(figures)
    return figures
