"""Read-only views of stored sessions."""
