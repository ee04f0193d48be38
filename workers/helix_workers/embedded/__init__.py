"""Temporal, Postgres and Redis, run on demand and shared by all who use one data folder."""

from helix_workers.embedded.folder import Service
from helix_workers.embedded.programs import program
from helix_workers.embedded.use import embedded, server_pid, temporal_ui

__all__ = ["Service", "embedded", "program", "server_pid", "temporal_ui"]
