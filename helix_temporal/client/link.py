"""What the client and its handles share: the two services, and the app that they act for."""

from dataclasses import dataclass

from temporalio.client import Client

from helix_temporal.client.routing import Router
from helix_temporal.stores import SessionStore


@dataclass(frozen=True)
class Link:
    """An open connection."""

    temporal: Client
    store: SessionStore
    app: str
    router: Router
