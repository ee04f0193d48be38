"""Temporal as the engine, seen from a client."""
