"""From a store's URL to its backend. A driver is imported only when it is used."""

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.secrets import redact
from helix_temporal.stores.backend import Backend


def backend_for(url: str) -> Backend:
    """The backend that `url` names, not yet opened."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:]:
        from helix_temporal.stores.sqlite import SqliteBackend

        return SqliteBackend(rest[1:])
    if scheme in ("postgres", "postgresql") and rest:
        from helix_temporal.stores.postgres import PostgresBackend

        return PostgresBackend(url)
    raise InvalidInputError(
        f"{redact(url)!r} is not a store. Give sqlite:///PATH or postgresql://HOST/DATABASE, "
        "or sqlite or postgres for an embedded one."
    )
