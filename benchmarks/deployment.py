"""Helix as it is deployed: `helix worker`, a provider and a client, each in its own process."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.rig import running
from helix_temporal import Helix, connect


@dataclass(frozen=True)
class Deployment:
    helix: Helix
    worker: object
    provider: object
    env: dict[str, str]

    @classmethod
    @asynccontextmanager
    async def on(cls, rig, pace="40-in-2"):
        """`pace` names the model of the agent `talker`: 40 tokens in 2 s."""
        store = await rig.database()
        env = {"HELIX_TEMPORAL": rig.temporal, "HELIX_STORE": store, "PACE": pace}
        async with running("benchmarks.provider") as provider:
            env["OPENAI_BASE_URL"] = provider.greeting
            async with (
                _helix("worker", env=env) as worker,
                connect(temporal=rig.temporal, store=store) as helix,
            ):
                yield cls(helix, worker, provider, env)

    @asynccontextmanager
    async def served(self):
        """The URL of a `helix serve`."""
        async with _helix("serve", "--port=0", env=self.env) as server:
            yield server.greeting.split()[-1]

    async def provider_counts(self):
        """The provider's requests, and the most streams that it has had open at once."""
        self.provider.stdin.write(b"\n")
        return json.loads(await self.provider.stdout.readline())

    async def turn(self, agent, session_id=None):
        run = await self.helix.execute(agent, "Go.", session_id=session_id)
        return await run.result()


def _helix(command, *options, env):
    return running("helix_workers.cli", command, "benchmarks/app.py", *options, env=env)
