"""Serves agents on a Temporal worker."""
