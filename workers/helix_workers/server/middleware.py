"""The middleware that checks every request's host, origin and body size."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError
from helix_workers.server.json_limits import MAX_DEPTH, JsonSize
from helix_workers.server.responses import problem

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MAX_VALUES = 2**21
"""The most JSON keys and values in a body. Above a 32 MiB body limit, it is one per 16 bytes."""
_CHUNK = 65_536


class RequestGuard:
    """Refuses unlisted hosts (`hosts=None` allows any), unlisted cross origins, and big bodies."""

    def __init__(
        self, app: ASGIApp, *, hosts: Collection[str] | None, origins: Collection[str], limit: int
    ) -> None:
        self._app = app
        self._hosts = hosts
        self._origins = origins
        self._bytes = limit
        self._values = max(MAX_VALUES, limit // 16)
        self._too_large = (
            f"The request's body is past the limit of {limit:,} bytes (max_body_bytes)."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif error := self._check_headers(Headers(scope=scope)):
            await problem(error)(scope, receive, send)
        else:
            # Route on the raw path, so that an id with an escaped slash stays one segment.
            raw = scope.get("raw_path")
            path = raw.decode("latin-1") if raw else scope["path"]
            await self._app({**scope, "path": path}, self._limited(receive), send)

    def _check_headers(self, headers: Headers) -> HelixError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self._hosts is not None and _hostname(host) not in self._hosts:
            # Stops DNS rebinding, where a page points its own host name at 127.0.0.1.
            message = f"This server doesn't answer to the host {host[:200]!r}."
            return HelixError(message, ErrorCode.VALIDATION_FORBIDDEN)
        if origin and origin not in self._origins and origin.lower().partition("://")[2] != host:
            message = f"This server takes no requests from the origin {origin[:200]!r}."
            return HelixError(message, ErrorCode.VALIDATION_FORBIDDEN)
        length = headers.get("content-length", "")[:20]
        if length.isdecimal() and int(length) > self._bytes:
            return LimitExceededError(self._too_large)
        return None

    def _limited(self, receive: Receive) -> Receive:
        measured = JsonSize()

        async def limited() -> Message:
            message = await receive()
            body = message.get("body", b"")
            for start in range(0, len(body), _CHUNK):
                measured.add(body[start : start + _CHUNK])
                if reason := self._limit_exceeded(measured):
                    raise HTTPException(413, reason)
            return message

        return limited

    def _limit_exceeded(self, measured: JsonSize) -> str | None:
        if measured.size > self._bytes:
            return self._too_large
        if measured.deepest > MAX_DEPTH:
            return "The request's depth is far past the limit nesting."
        if measured.values > self._values:
            return f"The request's body is past the limit of {self._values:,} JSON keys and values."
        return None


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
