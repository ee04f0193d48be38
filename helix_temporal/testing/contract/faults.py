"""Intercepts a store's calls to its backend, to force a failure or an interleaving."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from helix_temporal.stores import Backend, SessionStore

Method = Callable[..., Awaitable[Any]]


class _Intercepted:
    def __init__(self, backend: Backend, name: str, method: Method) -> None:
        self._backend = backend
        setattr(self, name, method)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def intercept(backend: Backend, name: str, method: Method) -> SessionStore:
    """A store on the open `backend`, which calls `method` in place of the one with this name."""
    return SessionStore(cast(Backend, _Intercepted(backend, name, method)))


def failing(backend: Backend, name: str, times: int = 1) -> SessionStore:
    """A store on the open `backend`, whose first calls of one method lose their connection."""

    async def method(*arguments: Any) -> Any:
        nonlocal times
        if times > 0:
            times -= 1
            raise ConnectionResetError("lost db://user:hunter2@host")
        return await getattr(backend, name)(*arguments)

    return intercept(backend, name, method)
