"""The HTTP server: an ASGI app for front ends, with the console."""

from helix_workers.server.access import OPERATOR, Authenticate, Caller
from helix_workers.server.app import create_app

__all__ = ["OPERATOR", "Authenticate", "Caller", "create_app"]
