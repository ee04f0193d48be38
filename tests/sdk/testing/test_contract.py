"""The contract suite as a backend's author meets it: it passes what is sound, and nothing else."""

import subprocess
import sys

import pytest

from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores import Backend, MemoryBackend
from helix_temporal.stores.connection import open_store

AUTHOR_S_TESTS = """
import pytest
from helix_temporal.stores import MemoryBackend
from helix_temporal.testing import BackendContract

class Mine(MemoryBackend):
{body}

class TestMine(BackendContract):
    @pytest.fixture
    def new_backend(self):
        backend = Mine()
        return lambda: backend
"""

STALE_LISTING = """
    first = None

    def _put(self, put):
        self.first = {put.key: put.stored.record, **(self.first or {})}
        super()._put(put)

    async def list_sessions(self, query):
        first = {each.stored.record: self.first[key] for key, each in self._sessions.items()}
        return [first[record] for record in await super().list_sessions(query)]
"""
STALE_RECORD = """
    seen = None

    async def load(self, key):
        self.seen = self.seen or {}
        latest = await super().load(key)
        stale, self.seen[key] = self.seen.get(key), latest
        return stale or latest
"""
NOT_ATOMIC = """
    async def commit(self, writes):
        for write in writes:
            if not await super().commit([write]):
                return False
        return True
"""
CHECK_THEN_WRITE = """
    async def commit(self, writes):
        for write in writes:
            stored = await self.load(write.key)
            if (stored and stored.revision) != write.expected:
                return False
        await self.get_value("a round trip")
        for write in writes:
            self._put(write) if hasattr(write, "stored") else self._sessions.pop(write.key, None)
        return True
"""
SKIPPED_ROW = """
    async def read_log(self, key, log, start, stop):
        found = await super().read_log(key, log, start, stop)
        return found[:100] + found[101:]
"""


def run_contract(folder, body, *options):
    """In a project of its own, with none of this one's pytest settings."""
    (folder / "test_mine.py").write_text(AUTHOR_S_TESTS.format(body=body))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-x",
        "--tb=line",
        "-pno:schemathesis",
        *options,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_sound_backend_passes_in_a_few_lines(tmp_path):
    done = run_contract(tmp_path, "    pass", "-k", "commit or racing")

    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("body", "topic"),
    [
        pytest.param(STALE_LISTING, "listings", id="a stale count in listings"),
        pytest.param(STALE_RECORD, "racing", id="a stale count"),
        pytest.param(NOT_ATOMIC, "commit", id="a commit in pieces"),
        pytest.param(CHECK_THEN_WRITE, "racing", id="a check apart from its write"),
        pytest.param(SKIPPED_ROW, "history", id="a skipped row"),
    ],
)
def test_a_broken_backend_fails(tmp_path, body, topic):
    done = run_contract(tmp_path, body, "-k", topic)

    assert "FAILED test_mine.py::TestMine::" in done.stdout, done.stdout


def test_a_scripted_model_needs_no_pytest():
    program = """
import sys
from helix_temporal.testing import ScriptedModel, call, recorded
assert "pytest" not in sys.modules
"""

    subprocess.run([sys.executable, "-c", program], check=True)


class Forgetful(MemoryBackend):
    list_due = wake = None


class Unwritten(Backend):
    """Inherits the protocol's empty methods."""


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"store": Forgetful()}, "Forgetful can't serve as a Backend: it lacks list_due, wake."),
        ({"store": "memory", "stream": Forgetful()}, "as a Stream: it lacks wake."),
        ({"store": Unwritten()}, "it lacks append_deltas, close, commit, "),
        ({"store": MemoryBackend}, "an instance of MemoryBackend, not the class"),
    ],
)
async def test_what_lacks_a_method_is_refused_by_name(options, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        async with open_store(options):
            pass
