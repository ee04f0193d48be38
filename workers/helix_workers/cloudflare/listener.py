"""The port on which a worker takes its drivers' calls, and the URL by which they reach it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from hmac import compare_digest
from typing import Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from helix_temporal.asgi_server import PortError, listening
from helix_temporal.cloudflare.address import Address, is_loopback
from helix_temporal.config.settings import Settings
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.redaction import redact
from helix_temporal.engine.cloudflare.commands import Answer, Call
from helix_workers.within_step.attempts import WorkerStoppingError

Answering: TypeAlias = Callable[[Call], Awaitable[Answer]]


@dataclass(frozen=True)
class Listener:
    """Where a worker listens. `callback` is the URL of a proxy or a tunnel that leads there."""

    host: str
    port: int
    callback: str | None
    token: str = field(repr=False)

    @classmethod
    def of(cls, settings: Settings, address: Address) -> Self:
        """Read the settings, for a worker of the Worker at `address`."""
        host, port = _host_and_port(settings.cloudflare_listen)
        if callback := settings.cloudflare_callback:
            _check_callback(callback, address)
        elif address.is_secure or not is_loopback(host):
            raise InvalidInputError(
                f"Set HELIX_CLOUDFLARE_CALLBACK to the https URL by which {address.origin} reaches "
                "this worker, and HELIX_CLOUDFLARE_LISTEN to the HOST:PORT that it leads to."
            )
        return cls(host, port, callback, address.token)

    @asynccontextmanager
    async def serving(
        self, worker_id: str, queues: Collection[str], answer: Answering
    ) -> AsyncIterator[str]:
        """Take the calls of these task queues during the block. Gives the URL to announce."""

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                with suppress(ClientDisconnect):
                    request = Request(scope, receive)
                    response = await self._respond(request, worker_id, queues, answer)
                    await response(scope, receive, send)

        try:
            async with listening(app, self.host, self.port) as url:
                yield self.callback or url
        except PortError as error:
            advice = error.message.replace("--host and --port", "HELIX_CLOUDFLARE_LISTEN")
            raise InvalidInputError(advice) from None

    async def _respond(
        self, request: Request, worker_id: str, queues: Collection[str], answer: Answering
    ) -> Response:
        given = request.headers.get("authorization", "").encode("latin-1")
        if not compare_digest(given, f"Bearer {self.token}".encode()):
            return PlainTextResponse("The token is missing or wrong.", 401)
        if request.method == "GET":  # The Worker checks an announcement.
            return PlainTextResponse(worker_id)
        try:
            call = Call.model_validate_json(await request.body())
        except ValidationError:
            return PlainTextResponse("The body is not a driver's call.", 400)
        if call.queue not in queues:  # It has the address of a worker that is gone.
            return PlainTextResponse("This worker doesn't serve that task queue.", 421)
        try:
            return Response((await answer(call)).model_dump_json(), media_type="application/json")
        except WorkerStoppingError:
            return PlainTextResponse("This worker is stopping.", 503)


def _host_and_port(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text.strip()}")
        if parts.hostname and parts.port is not None and not parts.path:
            return parts.hostname, parts.port
    raise InvalidInputError(
        f"HELIX_CLOUDFLARE_LISTEN is HOST:PORT, such as 0.0.0.0:8080, and not {redact(text)!r}."
    )


def _check_callback(url: str, address: Address) -> None:
    """Each call carries the token, so only a Worker on this machine may send it in the clear."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
        is_local = host and is_loopback(host) and not address.is_secure
        if host and (parts.scheme == "https" or (parts.scheme == "http" and is_local)):
            return
    raise InvalidInputError(f"HELIX_CLOUDFLARE_CALLBACK is an https URL, and not {redact(url)!r}.")
