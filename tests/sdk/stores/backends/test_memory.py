"""The memory backend: the contract, and that it doesn't grow for ever."""

import pytest

from helix_temporal.stores import MemoryBackend
from helix_temporal.stores.backends import memory
from helix_temporal.testing import BackendContract


class TestMemory(BackendContract):
    @pytest.fixture
    def new_backend(self):
        shared = MemoryBackend()
        return lambda: shared


async def test_old_deltas_are_swept_by_a_writer_of_new_ones(monkeypatch):
    monkeypatch.setattr(memory, "DELTA_RETENTION", 0)
    backend = MemoryBackend()
    await backend.append_deltas("t:a", 1, 0, [b"old"])

    await backend.append_deltas("t:a", 2, 0, [b"new"])

    assert await backend.read_deltas("t:a", 1, 0) == []
    assert await backend.read_deltas("t:a", 2, 0) == [b"new"]
