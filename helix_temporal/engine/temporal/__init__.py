"""Temporal as the engine, seen from a client."""

from temporalio.client import Client

__all__ = ["Client"]
