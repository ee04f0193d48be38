"""What every request passes first: its host, its origin, and the size and shape of its body."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from helix_temporal.core.errors import ErrorCode, HelixError, LimitExceededError
from helix_workers.server.json_limits import MAX_DEPTH, Shape
from helix_workers.server.responses import problem

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MAX_VALUES = 2**21
"""In one body. A body limit above 32 MiB raises it, by one for every 16 bytes."""
_CHUNK = 65_536


class Gate:
    """`hosts` of `None` admits any. An origin must be the server's own, or one of `origins`."""

    def __init__(
        self, app: ASGIApp, *, hosts: Collection[str] | None, origins: Collection[str], body: int
    ) -> None:
        self._app = app
        self._hosts = hosts
        self._origins = origins
        self._body = body
        self._values = max(MAX_VALUES, body // 16)
        self._too_large = (
            f"The request's body is past the limit of {body:,} bytes (max_body_bytes)."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(Headers(scope=scope)):
            await problem(refusal)(scope, receive, send)
        else:
            # Routes see ids still escaped, so that one with a slash is one segment.
            raw = scope.get("raw_path")
            path = raw.decode("latin-1") if raw else scope["path"]
            await self._app({**scope, "path": path}, self._limited(receive), send)

    def _refusal(self, headers: Headers) -> HelixError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self._hosts is not None and _name(host) not in self._hosts:
            # A page can point its own name at 127.0.0.1, and then passes for the same origin.
            message = f"This server doesn't answer to the host {host[:200]!r}."
            return HelixError(message, ErrorCode.VALIDATION_FORBIDDEN)
        if origin and origin not in self._origins and origin.lower().partition("://")[2] != host:
            message = f"This server takes no requests from the origin {origin[:200]!r}."
            return HelixError(message, ErrorCode.VALIDATION_FORBIDDEN)
        length = headers.get("content-length", "")[:20]
        if length.isdecimal() and int(length) > self._body:
            return LimitExceededError(self._too_large)
        return None

    def _limited(self, receive: Receive) -> Receive:
        shape = Shape()

        async def limited() -> Message:
            message = await receive()
            body = message.get("body", b"")
            for start in range(0, len(body), _CHUNK):
                shape.add(body[start : start + _CHUNK])
                if excess := self._excess(shape):
                    raise HTTPException(413, excess)
            return message

        return limited

    def _excess(self, shape: Shape) -> str | None:
        if shape.size > self._body:
            return self._too_large
        if shape.deepest > MAX_DEPTH:
            return "The request's depth is far past the limit nesting."
        if shape.values > self._values:
            return f"The request's body is past the limit of {self._values:,} JSON keys and values."
        return None


def _name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
