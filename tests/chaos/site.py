"""All that one run has to itself: services behind proxies, a provider, workers and a client."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

from helix_temporal import connect
from helix_workers.embedded.use import embedded
from tests.chaos.provider import Provider
from tests.chaos.proxy import HOST, Proxy
from tests.chaos.workers import Workers
from tests.support.wire import Wire

APP = "chaos"


class Site:
    def __init__(self, folder, store, timing, worker_count):
        self.store, self.timing = store, timing
        self.services, self.ledger = folder / "services", folder / "ledger.jsonl"
        self.provider = Provider()
        self.proxies = {}
        self._folder, self._worker_count = folder, worker_count
        self._began = time.monotonic()

    async def __aenter__(self):
        self.ledger.touch()
        async with AsyncExitStack() as stack:
            async with asyncio.TaskGroup() as starts:
                temporal = starts.create_task(self._behind_proxy("temporal", stack))
                store = starts.create_task(self._behind_proxy(self.store, stack))
            settings = {"temporal": temporal.result(), "store": store.result(), "app": APP}
            self.wire = stack.enter_context(Wire(self.provider, keep=0))
            self.helix = await stack.enter_async_context(connect(**settings))
            env = {f"HELIX_{name.upper()}": value for name, value in settings.items()}
            env |= self.wire.env | {"TEST_LEDGER": str(self.ledger)}
            self.workers = Workers(self._folder, env, self.timing, self._worker_count)
            stack.push_async_callback(self.workers.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    @property
    def age(self):
        return time.monotonic() - self._began

    def say(self, news):
        print(f"{self.store} {self.age:6.1f} s  {news}", file=sys.stderr, flush=True)

    async def _behind_proxy(self, service, stack):
        address = await stack.enter_async_context(embedded(service, self.services))
        port = urlsplit(address if "//" in address else f"//{address}").port
        proxy = self.proxies[service] = await stack.enter_async_context(Proxy(port))
        return address.replace(f"{HOST}:{port}", f"{HOST}:{proxy.port}")
