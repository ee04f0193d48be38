"""Helix Temporal: durable LLM agents on Temporal."""
