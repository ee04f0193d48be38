"""A store, and a tool's context, with no worker."""

import pytest

from helix_temporal import SessionStore, ToolContext
from helix_temporal.stores import backend_for


@pytest.fixture
async def store(sqlite_url):
    async with SessionStore(backend_for(sqlite_url)) as store:
        yield store


@pytest.fixture
def ctx(tmp_path):
    (tmp_path / "workspace").mkdir()
    return ToolContext("s", "c", "key", None, folder=tmp_path / "workspace")
