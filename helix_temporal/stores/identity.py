"""Tells one store from another, whatever URL reaches it."""

from uuid import uuid4

from helix_temporal.stores.backend import Backend
from helix_temporal.stores.ledger import guarded


async def identity(backend: Backend) -> str:
    """A random name, which whoever asks first gives to the store."""
    while (name := await guarded(backend.get_value("identity"))) is None:
        await guarded(backend.swap_value("identity", None, uuid4().hex[:8].encode()))
    return name.decode()
