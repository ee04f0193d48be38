"""The options that `connect`, `Worker` and `local` share."""

from typing import TYPE_CHECKING

from helix_temporal.stores.connection import StoreOptions

if TYPE_CHECKING:
    from helix_temporal.engine.temporal import Client, PayloadCodec, TLSConfig


class ConnectOptions(StoreOptions, total=False):
    """Where sessions are kept and run."""

    engine: str | None
    """What runs the workflows: `temporal` (the default), `dbos`, `process` or `cloudflare`."""
    dbos: str | None
    """The Postgres or SQLite URL for DBOS's own tables. By default they go with the store."""
    cloudflare: str | None
    """The URL of Helix's Worker on Cloudflare. By default it is that of a store there."""
    temporal: "str | Client | None"
    """`host:port`, or a client of your own, which then has the options below itself."""
    namespace: str | None
    tls: "bool | TLSConfig | None"
    """`True` trusts the system's authorities. A `TLSConfig` can name others, and an identity."""
    api_key: str | None
    """Sent as a bearer token. It turns TLS on, unless `tls` is `False`."""
    codec: "PayloadCodec | None"
    """Encodes payloads and failures. The default is an `AesGcmCodec` of `HELIX_CODEC_KEYS`."""
