"""The Postgres backend, with its connection pool and its listener for wake-ups."""
