"""The Redis backend, for one server or a cluster."""
