"""The faults. Each strikes just after a tool has had its effect, and before it has returned."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from helix_temporal import HelixError
from helix_workers.embedded.use import server_pid
from tests.chaos import ledger
from tests.chaos.app import IDEMPOTENT, LINGER
from tests.chaos.workers import until

AIMING_TIME = 3


@dataclass
class Strike:
    """One injected fault, and the turns that were in flight when it struck."""

    kind: str
    is_alone: bool
    at: float = 0
    turns: list = field(default_factory=list)

    @property
    def recovery(self):
        """Seconds until the last of those turns had ended. `None` while one hasn't."""
        ends = [turn.ended_at for turn in self.turns]
        return None if None in ends else max(ends, default=self.at) - self.at


class Faults:
    def __init__(self, site, workload, outage):
        self.strikes = []
        self._site, self._workload, self._outage = site, workload, outage
        self._restarts = {"temporal": asyncio.Lock(), site.store: asyncio.Lock()}
        self.kinds = {
            "worker SIGSTOP": self._freeze,
            "worker SIGKILL": self._kill,
            "worker SIGTERM": self._terminate,
        }
        for name, service in {"store": site.store, "Temporal": "temporal"}.items():
            self.kinds |= {
                f"{name} replies lost": partial(self._lose_replies, service),
                f"{name} connections cut": partial(self._cut, service),
                f"{name} SIGKILL": partial(self._restart, service, signal.SIGKILL),
                f"{name} clean restart": partial(self._restart, service, signal.SIGINT),
            }

    async def inject(self, kind, *, alone):
        """Returns once the fault is over. If it is to be `alone`, once its turns are too."""
        strike = Strike(kind, alone)
        await self.kinds[kind](strike)
        if alone:
            await until(lambda: strike.recovery is not None)

    async def deploy(self, old, new):
        site, insist = self._site, self._workload.insist
        deploy = site.helix.deploy
        await site.workers.start(new)
        await self._aim(Strike("deploy", is_alone=False))
        await insist(self._despite_refusal, deploy.cutover, new)
        await insist(partial(deploy.drain, old, migrate=True))
        await site.workers.stop(old)
        await insist(self._despite_refusal, deploy.retire, old)

    async def _despite_refusal(self, command, version):
        """An outage lets the workers' leases lapse, and a slow client may add a run to a drain."""
        while True:
            try:
                return await command(version)
            except HelixError as error:
                if error.code != "state_deploy_refused":
                    raise
            await asyncio.sleep(0.5)

    async def _aim(self, strike):
        """Wait for an effect that must not repeat, and give its worker. In an outage, give any."""
        path, workers = self._site.ledger, self._site.workers
        offset = path.stat().st_size

        def busy():
            pids = {e.pid for e in ledger.read(path, offset) if e.tool not in IDEMPOTENT}
            return [worker for worker in workers.healthy() if worker.pid in pids]

        with suppress(TimeoutError):
            async with asyncio.timeout(AIMING_TIME):
                await until(busy)
        worker, *_ = await until(lambda: busy() or workers.healthy())
        strike.at, strike.turns = time.monotonic(), self._workload.in_flight
        self.strikes.append(strike)
        self._site.say(f"{strike.kind}, after {len(self._workload.turns)} turns")
        return worker

    async def _kill(self, strike):
        (await self._aim(strike)).send(signal.SIGKILL)

    async def _freeze(self, strike):
        worker = await self._aim(strike)
        worker.send(signal.SIGSTOP)
        await asyncio.sleep(2 * self._site.timing.heartbeat_timeout)
        worker.send(signal.SIGCONT)

    async def _terminate(self, strike):
        await self._site.workers.terminate(await self._aim(strike))

    async def _restart(self, service, number, strike):
        pid = partial(server_pid, service, self._site.services)
        async with self._restarts[service]:
            await self._aim(strike)
            os.kill(old := await until(pid), number)
            await until(lambda: pid() not in (None, old))  # Its supervisor starts it again.

    async def _cut(self, service, strike):
        await self._aim(strike)
        await self._site.proxies[service].cut(self._outage)

    async def _lose_replies(self, service, strike):
        await self._aim(strike)
        await asyncio.sleep(LINGER * 0.8)
        async with self._site.proxies[service].losing_replies():
            await asyncio.sleep(0.7)
