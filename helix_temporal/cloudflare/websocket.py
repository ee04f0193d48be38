"""Opens a WebSocket to one of the Worker's operations. This is what needs the extra."""

import logging

from helix_temporal.cloudflare.address import Address
from helix_temporal.core.errors import InvalidInputError

try:
    from websockets.asyncio.client import ClientConnection, connect
except ImportError:
    raise InvalidInputError(
        "A store on Cloudflare needs an extra: pip install 'helix-temporal[cloudflare]'"
    ) from None

__all__ = ["ClientConnection", "Connect"]

# The library would log the token, among the headers, wherever debugging is turned on.
_SILENT = logging.Logger("websockets", logging.CRITICAL)


class Connect(connect):
    """An async context manager that gives the connection, and pings it every `keepalive` s."""

    def __init__(self, address: Address, operation: str, *, keepalive: float) -> None:
        super().__init__(
            address.url_of(operation).replace("http", "ws", 1),
            additional_headers=address.headers,
            proxy=True if address.is_secure else None,
            compression=None,
            ping_interval=keepalive,
            ping_timeout=keepalive,
            close_timeout=1,
            max_size=None,
            logger=_SILENT,
        )

    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, so that the token goes to no other place."""
        return exc
