"""How long a run stands still after its worker is killed, with the default timing."""

import asyncio
import tempfile
import time
from itertools import product
from pathlib import Path

from helix_temporal import connect
from helix_workers.embedded import embedded
from tests.support.apps.effects import Effects
from tests.support.fleet import Fleet
from tests.support.waiting import eventually, first_event
from tests.support.wire import ANTHROPIC, Call, Hold, Reply, Wire

REPEATS = 3


async def measure(services, folder, agent, during):
    effects = Effects(folder / f"effects-{time.monotonic_ns()}")
    first = (
        Reply("Hm", Hold()) if during == "a model call" else Reply(Call("charge", {"hang": True}))
    )
    with Wire(first, "Done.") as wire:
        fleet = Fleet({**wire.env, "TEST_MODEL": ANTHROPIC, "TEST_EFFECTS": str(effects.path)})
        options = services | {"app": effects.path.name}
        try:
            async with connect(**options) as helix:
                doomed = await fleet.start("shop", **options)
                run = await helix.execute(agent, "go")
                await first_event(run, "text_delta" if during == "a model call" else "tool_start")
                await eventually(lambda: during == "a model call" or effects.lines)
                await fleet.kill(doomed)
                killed = time.monotonic()
                await fleet.start("shop", **options)
                assert (await run.result()).output == "Done."
                return wire.requests[1].time - killed
        finally:
            await fleet.kill()


async def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        async with embedded("temporal", folder) as temporal, embedded("postgres", folder) as store:
            services = {"temporal": temporal, "store": store}
            for agent, during in product(["shop", "local-shop"], ["a model call", "a tool"]):
                times = [await measure(services, folder, agent, during) for _ in range(REPEATS)]
                print(f"{agent}, during {during}: {max(times):.1f} s", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
