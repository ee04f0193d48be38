"""The server behind each service."""

from collections.abc import Mapping

from helix_workers.embedded.folder import Service
from helix_workers.embedded.postgres import Postgres
from helix_workers.embedded.redis import Redis
from helix_workers.embedded.server import Server
from helix_workers.embedded.temporal import Temporal

SERVERS: Mapping[Service, type[Server]] = {
    "temporal": Temporal,
    "postgres": Postgres,
    "redis": Redis,
}
