"""Session storage: `SessionStore` has the operations, and a `Backend` stores their bytes."""

from helix_temporal.stores.backend import Backend, Delete, Index, Put, Query, Stored, Stream
from helix_temporal.stores.backends.memory import MemoryBackend
from helix_temporal.stores.backends.urls import backend_for, stream_for
from helix_temporal.stores.session_store import SessionStore
from helix_temporal.stores.watchers import Watchers

__all__ = [
    "Backend",
    "Delete",
    "Index",
    "MemoryBackend",
    "Put",
    "Query",
    "SessionStore",
    "Stored",
    "Stream",
    "Watchers",
    "backend_for",
    "stream_for",
]
