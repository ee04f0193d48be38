"""The HTTP server: an ASGI app for front ends, with the console."""

from helix_workers.server.app import create_app
from helix_workers.server.auth import OPERATOR, Authenticate, Caller

__all__ = ["OPERATOR", "Authenticate", "Caller", "create_app"]
