"""Stores an app's deploy record, and the leases that show which task queues have workers."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar
from uuid import uuid4

from pydantic import Field

from helix_temporal.core.deployment import Deployment, Manifest, Version
from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.serialization import Frozen, decode, encode
from helix_temporal.core.session.records import FORMAT
from helix_temporal.stores import keys
from helix_temporal.stores.migrations import refuse_newer
from helix_temporal.stores.reader import map_backend_errors
from helix_temporal.stores.transactor import Transactor

F = TypeVar("F", bound=Frozen)

LEASE = timedelta(seconds=6)
"""How long a worker counts as live after a renewal. Temporal would list it for minutes."""

_RENEWAL_SECONDS = LEASE.total_seconds() / 2
"""Within this long, every live worker that can reach the store renews its lease."""


class _WorkerLeases(Frozen):
    leases: dict[str, datetime] = Field(default_factory=dict)


class _Identity(Frozen):
    id: str = ""


class Deployments:
    """Reads and changes the stored values that belong to an app, not to a session."""

    def __init__(self, transactor: Transactor) -> None:
        self._transactor = transactor
        self._reported = (0.0, 0.0)
        """When this process's unbroken series of lease renewals began, and when the latest was."""

    async def load(self, app: str) -> Deployment:
        """An app's deploy record."""
        deployment, _ = await self._read(_deploy_key(app), Deployment(app=app))
        refuse_newer(f"The deploy record of app {app!r}", deployment.format, FORMAT)
        return deployment

    async def register(self, app: str, version: Version) -> Deployment:
        """Record that workers serve `version`."""
        return await self.change(app, lambda deployment: deployment.register(version))

    async def forget(self, app: str, version: str) -> Deployment:
        """Drop a version that no worker will serve again."""
        return await self.change(app, lambda deployment: deployment.forget(version))

    async def change(self, app: str, change: Callable[[Deployment], Deployment]) -> Deployment:
        """Change an app's deploy record atomically."""
        await self.load(app)  # Refuses a newer format.
        return await self._change(_deploy_key(app), Deployment(app=app), change)

    async def manifest(self, app: str, version: str) -> Manifest:
        """The manifest of a named version's code. It is empty for any other version."""
        return (await self._read(_manifest_key(app, version), Manifest()))[0]

    async def admit(self, app: str, version: str, manifest: Manifest) -> None:
        """Record a named version's manifest, or raise if it conflicts with the stored one."""
        key = _manifest_key(app, version)
        await self._change(key, Manifest(), lambda known: known.admit(version, manifest))

    async def identity(self) -> str:
        """A random id that tells this store from others, whatever URL reaches it."""
        name = uuid4().hex[:8]
        return (
            await self._change("identity", _Identity(), lambda i: _Identity(id=i.id or name))
        ).id

    async def workers(self, task_queue: str) -> int:
        """How many live workers poll `task_queue`."""
        workers, _ = await self._read(_workers_key(task_queue), _WorkerLeases())
        return sum(until > self._transactor.clock() for until in workers.leases.values())

    async def is_served(self, task_queue: str) -> bool:
        """Whether a live worker polls `task_queue`."""
        return await self.workers(task_queue) > 0

    async def is_abandoned(self, task_queue: str) -> bool:
        """Whether it is safe to conclude that `task_queue` has no workers.

        A store outage expires every lease. So expired leases count only after this process has been
        renewing its own for long enough that any live worker would have too.
        """
        workers, _ = await self._read(_workers_key(task_queue), _WorkerLeases())
        (since, latest), now = self._reported, time.monotonic()
        if workers.leases and not now - latest < _RENEWAL_SECONDS < now - since:
            return False
        return all(until <= self._transactor.clock() for until in workers.leases.values())

    async def report(self, task_queue: str, worker: str, *, live: bool) -> None:
        """Renew a worker's lease, or end it."""

        def renew(workers: _WorkerLeases) -> _WorkerLeases:
            now = self._transactor.clock()
            leases = {**workers.leases, worker: now + LEASE if live else now}
            return _WorkerLeases(
                leases={name: until for name, until in leases.items() if until > now}
            )

        await self._change(_workers_key(task_queue), _WorkerLeases(), renew)
        (since, latest), now = self._reported, time.monotonic()
        self._reported = (since if now - latest < _RENEWAL_SECONDS else now, now)

    async def _read(self, name: str, default: F) -> tuple[F, bytes | None]:
        data = await map_backend_errors(self._transactor.backend.get_value(name))
        try:
            return default if data is None else decode(type(default), data), data
        except ValueError:
            raise InvalidStoredStateError(f"The stored value {name} doesn't parse.") from None

    async def _change(self, name: str, default: F, change: Callable[[F], F]) -> F:
        while True:
            value, data = await self._read(name, default)
            value = change(value)
            changed = None if value == default else encode(value)
            if changed == data or await map_backend_errors(
                self._transactor.backend.swap_value(name, data, changed)
            ):
                return value


def _deploy_key(app: str) -> str:
    return f"deploy:{keys.escape(app)}"


def _workers_key(task_queue: str) -> str:
    return f"workers:{keys.escape(task_queue)}"


def _manifest_key(app: str, version: str) -> str:
    return f"manifest:{keys.escape(app)}:{keys.escape(version)}"
