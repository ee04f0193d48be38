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

__all__ = ["ClientConnection", "open_socket"]

# The library would log the token, among the headers, wherever debugging is turned on.
_SILENT = logging.Logger("websockets", logging.CRITICAL)


def open_socket(address: Address, operation: str, *, keepalive: float) -> connect:
    """An async context manager that gives the connection, and pings it every `keepalive` s."""
    return connect(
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
