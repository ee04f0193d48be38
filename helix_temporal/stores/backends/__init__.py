"""The built-in backends: memory, SQLite, Postgres, Redis, and Cloudflare's two."""
