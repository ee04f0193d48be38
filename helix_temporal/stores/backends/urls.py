"""Makes the backend or stream that a URL names. A driver is imported only when it is used."""

import re

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.redaction import redact
from helix_temporal.stores.backend import Backend, Stream
from helix_temporal.stores.backends.memory import MemoryBackend

_POSTGRES = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?")
"""With the forms of JDBC, and of SQLAlchemy, which adds a driver's name."""
_REDIS = ("redis", "rediss")
_CLOUDFLARE = re.compile(r"(d1|do)\+https?")
# Matches a user or password with an unescaped character that would end it early, such as `/`.
_UNESCAPED = re.compile(r"[^?]*[/#@\[\]\s][^?]*@|[^=]*\?[^=]*@")


def backend_for(url: str) -> Backend:
    """The backend that `url` names, not yet opened."""
    if url == "memory":
        return MemoryBackend()
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:]:
        from helix_temporal.stores.backends.sqlite import SqliteBackend

        return SqliteBackend(rest[1:])
    _check_password("store", rest)
    if _POSTGRES.fullmatch(scheme) and rest:
        from helix_temporal.stores.backends.postgres.backend import PostgresBackend

        return PostgresBackend(url)
    if scheme in _REDIS and rest:
        from helix_temporal.stores.backends.redis.backend import RedisBackend

        return RedisBackend(url)
    if _CLOUDFLARE.fullmatch(scheme):
        from helix_temporal.stores.backends.cloudflare.backend import CloudflareBackend

        return CloudflareBackend(url)
    raise InvalidInputError(
        f"{redact(url)!r} is not a store. Give sqlite:///PATH, postgresql://HOST/DATABASE, "
        "redis://HOST, d1+https://HOST or do+https://HOST, or sqlite, postgres, redis or memory "
        "for an embedded one."
    )


def stream_for(url: str) -> Stream:
    """The stream that `url` names, not yet opened."""
    scheme, _, rest = url.partition("://")
    _check_password("stream", rest)
    if scheme in _REDIS and rest:
        from helix_temporal.stores.backends.redis.stream import RedisStream

        return RedisStream(url)
    raise InvalidInputError(
        f"{redact(url)!r} is not a stream. Give redis://HOST, or redis for an embedded one."
    )


def _check_password(what: str, rest: str) -> None:
    """Refuse an unescaped password. A driver would take it for the host, and show it in errors."""
    if _UNESCAPED.match(rest):
        raise InvalidInputError(
            f"The user or password in the {what}'s URL has a character that must be "
            "percent-encoded, such as %2F for / and %40 for @."
        )
