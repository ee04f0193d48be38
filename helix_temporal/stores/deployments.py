"""Stores an app's deploy record, and the manifests of its named versions."""

from collections.abc import Callable
from uuid import uuid4

from helix_temporal.core.deployment import Deployment, Manifest, Version
from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.records import FORMAT
from helix_temporal.stores import keys
from helix_temporal.stores.backend import Backend
from helix_temporal.stores.migrations import refuse_newer
from helix_temporal.stores.values import change_value, read_value


class _Identity(Frozen):
    id: str = ""


class Deployments:
    """Reads and changes the stored values that belong to an app, not to a session."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def load(self, app: str) -> Deployment:
        """An app's deploy record."""
        deployment = await read_value(self._backend, _deploy_key(app), Deployment(app=app))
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
        return await change_value(self._backend, _deploy_key(app), Deployment(app=app), change)

    async def manifest(self, app: str, version: str) -> Manifest:
        """The manifest of a named version's code. It is empty for any other version."""
        return await read_value(self._backend, _manifest_key(app, version), Manifest())

    async def admit(self, app: str, version: str, manifest: Manifest) -> None:
        """Record a named version's manifest, or raise if it conflicts with the stored one."""
        key = _manifest_key(app, version)
        await change_value(
            self._backend, key, Manifest(), lambda known: known.admit(version, manifest)
        )

    async def identity(self) -> str:
        """A random id that tells this store from others, whatever URL reaches it."""
        name = uuid4().hex[:8]
        return (
            await change_value(
                self._backend, "identity", _Identity(), lambda i: _Identity(id=i.id or name)
            )
        ).id


def _deploy_key(app: str) -> str:
    return f"deploy:{keys.escape(app)}"


def _manifest_key(app: str, version: str) -> str:
    return f"manifest:{keys.escape(app)}:{keys.escape(version)}"
