"""Reaches Temporal and the store, running them embedded where none is configured."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from helix_temporal.core.errors import (
    ErrorCode,
    HelixError,
    InvalidInputError,
    StoreUnavailableError,
)
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.secrets import describe, redact
from helix_temporal.settings import Settings, make_data_folder
from helix_temporal.stores import Backend, SessionStore, Stream, backend_for, stream_for
from helix_temporal.stores.backend import require_methods

StoreSource: TypeAlias = str | Backend | SessionStore

CONNECT_TIMEOUT = timedelta(seconds=5)


class StoreOptions(TypedDict, total=False):
    """Where sessions are kept. What is left out comes from `Settings`."""

    store: StoreSource | None
    """A URL, `sqlite`, `postgres`, `redis`, `memory`, a backend, or an open `SessionStore`."""
    stream: str | Stream | None
    """What carries deltas and wake-ups in place of the store: a URL, `redis`, or a stream."""
    app: str | None
    data_dir: str | Path | None
    limits: InputLimits | None


class ConnectOptions(StoreOptions, total=False):
    """Where sessions are kept and run."""

    temporal: str | Client | None
    """`host:port`, or a client of your own."""


def settings_of(options: StoreOptions) -> Settings:
    """The settings, with what `options` says in words."""
    if unknown := set(options) - set(ConnectOptions.__annotations__):
        raise InvalidInputError(
            f"There is no option {min(unknown)!r}. Use {', '.join(ConnectOptions.__annotations__)}."
        )
    objects = ("temporal", "store", "stream")
    given = {k: v for k, v in options.items() if k not in objects or isinstance(v, str)}
    return Settings.resolve(**given)


@asynccontextmanager
async def open_store(options: StoreOptions) -> AsyncIterator[SessionStore]:
    """The store, open for the length of the block."""
    settings, given = settings_of(options), options.get("store")
    if isinstance(given, SessionStore):
        given.data_folders.add(settings.data_dir.absolute())
        yield given
        return
    async with AsyncExitStack() as stack:
        if given is None or isinstance(given, str):
            where = await stack.enter_async_context(store_url(settings))
            backend = backend_for(where)
        else:
            require_methods(given, Backend)
            where, backend = type(given).__name__, given
        stream = options.get("stream")
        if stream is None or isinstance(stream, str):
            url = await stack.enter_async_context(stream_url(settings))
            stream = stream_for(url) if url else None
        else:
            require_methods(stream, Stream)
        store = SessionStore(backend, stream=stream, limits=settings.limits)
        store.data_folders.add(settings.data_dir.absolute())
        try:
            await stack.enter_async_context(store)
        except StoreUnavailableError as error:
            raise StoreUnavailableError(
                f"Can't open the store {redact(where)}. Check HELIX_STORE. {error}"
            ) from None
        yield store


@asynccontextmanager
async def open_temporal(options: ConnectOptions) -> AsyncIterator[Client]:
    """A client whose server and namespace are known to be there."""
    if isinstance(given := options.get("temporal"), Client):
        yield given
        return
    if not isinstance(given, str | None):
        raise InvalidInputError(f"temporal= takes host:port or a Temporal client, not {given!r}.")
    settings = settings_of(options)
    try:
        config: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except Exception as error:
        raise InvalidInputError(f"Temporal's configuration is bad: {describe(error)}") from None
    if address := settings.temporal or config.get("target_host"):
        yield await _connect(config | {"target_host": address})
        return
    async with _embedded("temporal", settings.data_dir) as address:
        yield await _connect({"target_host": address})


async def _connect(config: dict[str, Any]) -> Client:
    try:
        config.setdefault("connect_timeout", CONNECT_TIMEOUT)
        client = await Client.connect(**config)
        request = DescribeNamespaceRequest(namespace=client.namespace)
        try:
            await client.workflow_service.describe_namespace(request, timeout=CONNECT_TIMEOUT)
        except RPCError as error:
            # A client may be allowed to start workflows, and not to describe their namespace.
            if error.status != RPCStatusCode.PERMISSION_DENIED:
                raise
    except Exception as error:
        raise HelixError(
            f"Can't reach Temporal at {redact(config['target_host'])}. Check HELIX_TEMPORAL, or "
            f"unset it to run one embedded. {describe(error)[:300]}",
            ErrorCode.FRAMEWORK_TEMPORAL_UNAVAILABLE,
            retryable=True,
        ) from None
    return client


@asynccontextmanager
async def store_url(settings: Settings) -> AsyncIterator[str]:
    """Where the store is. An embedded one runs for the length of the block."""
    if settings.store == "sqlite":
        with suppress(OSError):  # Opening the store then says what is wrong with the path.
            make_data_folder(settings.data_dir)
        yield f"sqlite:///{settings.data_dir.absolute() / 'sessions.db'}"
    elif settings.store in ("postgres", "redis"):
        async with _embedded(settings.store, settings.data_dir) as url:
            yield url
    else:
        yield settings.store


@asynccontextmanager
async def stream_url(settings: Settings) -> AsyncIterator[str | None]:
    """The same for the stream, if there is one."""
    if settings.stream == "redis":
        async with _embedded("redis", settings.data_dir) as url:
            yield url
    else:
        yield settings.stream


def _embedded(service: str, data_dir: Path) -> AbstractAsyncContextManager[str]:
    embedded = entry_points(group="helix_temporal.services")["embedded"].load()
    running: AbstractAsyncContextManager[str] = embedded(service, data_dir)
    return running
