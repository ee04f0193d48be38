"""The built-in backends: memory, SQLite, Postgres and Redis."""
