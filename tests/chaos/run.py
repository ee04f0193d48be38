"""One chaos run on one store: the workload, the order of the faults, and what is left after."""

import asyncio
import math
import random
import time
from dataclasses import dataclass

from helix_workers import Timing
from tests.chaos.evidence import gather
from tests.chaos.faults import Faults
from tests.chaos.report import Report
from tests.chaos.site import Site
from tests.chaos.workers import until
from tests.chaos.workload import Workload


@dataclass(frozen=True)
class Form:
    """A run's size. Times are in seconds."""

    turns: int
    users: int
    workers: int
    timing: Timing
    outage: float
    """How long cut connections stay cut."""
    spacing: float
    """The mean time between faults that overlap."""
    is_short: bool = False
    """Each fault comes once. Otherwise once alone, and then again until the turns are sent."""
    time_limit: float = math.inf
    """After this no new round of faults begins, even if turns are left to send."""
    patience: float = 120
    """A turn that takes longer is stuck."""


FULL = Form(1000, 16, 3, Timing(), outage=8, spacing=5)
SHORT = Form(40, 8, 3, Timing(heartbeat_timeout=2, grace=2), outage=1, spacing=1, is_short=True)


async def run(folder, store, form, seed):
    async with Site(folder, store, form.timing, form.workers) as site:
        async with asyncio.timeout(form.patience):
            await site.workers.start("v1")
        workload = Workload(site.helix, seed)
        faults = Faults(site, workload, form.outage)
        play = asyncio.create_task(_play(workload, faults, form, random.Random(seed)))
        try:
            await _unless_stuck(play, workload, form.patience)
        finally:
            play.cancel()
            await asyncio.wait([play])
        site.say("auditing")
        evidence = await gather(site, workload)
        return Report(store, seed, site.age, evidence, faults.strikes, site.provider.faults)


async def _play(workload, faults, form, dice):
    began = time.monotonic()

    def time_used():
        return (time.monotonic() - began) / form.time_limit

    def has_sent_enough():
        return len(workload.turns) >= form.turns or time_used() >= 1

    def shuffled():
        return dice.sample(list(faults.kinds), len(faults.kinds))

    async def storm(kinds):
        async with asyncio.TaskGroup() as strikes:
            for kind in kinds:
                strikes.create_task(faults.inject(kind, alone=False))
                await asyncio.sleep(dice.uniform(0, 2 * form.spacing))

    async with asyncio.TaskGroup() as tasks:
        for number in range(form.users):
            tasks.create_task(workload.user(number))
        await until(lambda: len(workload.turns) >= 2 * form.users)
        for kind in () if form.is_short else shuffled():
            if time_used() < 0.5:
                await faults.inject(kind, alone=True)
        deploy = tasks.create_task(faults.deploy("v1", "v2"))
        # As listed, the faults that stall everything come last, so the others meet work in flight.
        await storm(faults.kinds if form.is_short else shuffled())
        while not form.is_short and not has_sent_enough():
            await storm(shuffled())
        await until(lambda: has_sent_enough() and deploy.done())
        workload.is_closing = True


async def _unless_stuck(play, workload, patience):
    """Wait for `play`, or until a turn is overdue or no message is acknowledged any more."""
    clock = asyncio.get_running_loop().time
    began = clock()
    while not (await asyncio.wait([play], timeout=1))[0]:
        latest = workload.turns[-1].sent_at if workload.turns else began
        if clock() - min([latest, *(turn.sent_at for turn in workload.in_flight)]) > patience:
            workload.surprises.append(f"the run was given up after a wait of {patience:g} s")
            return
    play.result()
