"""Contract tests for what the store keeps about an app: its versions and its live workers."""

import asyncio

from helix_temporal.core.deployment import Version
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import Connect, Fixtures
from helix_temporal.testing.contract.scenarios import ROUTE


class DeployContract(Fixtures):
    """Workers that come and go at once don't overwrite one another."""

    async def test_versions_that_register_at_once_are_all_kept_and_the_first_is_current(
        self, store: SessionStore, connect: Connect
    ) -> None:
        stores = [store, await connect()]
        versions = [Version(name=name, named=True, routes={"agent": ROUTE}) for name in "abcdef"]

        await asyncio.gather(
            *(stores[n % 2].deployments.register("app", each) for n, each in enumerate(versions))
        )

        deployment = await store.deployments.load("app")
        assert sorted(deployment.versions, key=lambda version: version.name) == versions
        assert deployment.current == deployment.versions[0].name
        assert (await store.deployments.load("other")).versions == ()

    async def test_a_queue_is_served_until_its_last_worker_leaves_or_falls_silent(
        self, store: SessionStore
    ) -> None:
        for worker in "a@left", "b@left":
            await store.leases.renew(worker, 3600)

        await store.leases.release("a@left")
        assert await store.leases.is_served("left")
        await store.leases.release("b@left")
        assert not await store.leases.is_served("left")

        await store.leases.renew("a@silent", 0)
        assert not await store.leases.is_served("silent")
        await store.leases.renew("a@silent", 3600)
        await store.leases.renew("a@silent", 0)  # One that was overtaken shortens no lease.
        assert await store.leases.is_served("silent")
