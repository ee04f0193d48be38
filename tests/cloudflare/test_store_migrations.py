"""A Worker of a later release, with one more migration, is deployed over both stores' data."""

import asyncio
import json
import os
import shutil

import pytest

from helix_temporal import ErrorCode, HelixError
from helix_temporal.stores import SessionStore, backend_for
from helix_temporal.stores.backends.cloudflare import backend as cloudflare
from helix_temporal.testing.contract.scenarios import said
from tests.cloudflare.build import BUILD_VARIABLE
from tests.cloudflare.miniflare import Miniflare

pytestmark = [
    pytest.mark.cloudflare,
    pytest.mark.full,
    pytest.mark.parametrize("kind", ["d1", "do"]),
]

NOTES = "CREATE TABLE helix_notes (note TEXT)"
FORMAT = cloudflare.FORMAT


@pytest.fixture
def runtime(tmp_path):
    with Miniflare(tmp_path) as runtime:
        yield runtime


@pytest.fixture
def deploy(runtime, tmp_path, monkeypatch):
    """Restarts the Worker with a further migration, which runs these statements everywhere."""
    later = shutil.copytree(os.environ[BUILD_VARIABLE], tmp_path / "later", symlinks=True)
    bundle = later / "dist" / "index.js"
    before, line, after = bundle.read_text().partition("var FORMAT = MIGRATIONS.length;")
    monkeypatch.setenv(BUILD_VARIABLE, str(later))

    async def deploy(*statements):
        bundle.write_text(
            f"{before}MIGRATIONS.push({json.dumps({'all': statements})});{line}{after}"
        )
        await asyncio.to_thread(runtime.restart)

    return deploy


@pytest.fixture
def opened(runtime, kind, stack):
    url = f"{kind}+{runtime.url('default')}"
    return lambda: stack.enter_async_context(SessionStore(backend_for(url)))


async def test_an_upgrade_runs_once_keeps_the_data_and_shuts_the_old_release_out(
    opened, deploy, monkeypatch
):
    running = await opened()
    await running.create_session("old", "agent", messages=said("kept"))

    await deploy(NOTES)

    with pytest.raises(HelixError) as raised:
        await opened()
    assert raised.value.code == ErrorCode.STATE_FORMAT_TOO_NEW
    monkeypatch.setattr(cloudflare, "FORMAT", FORMAT + 1)
    upgraded, *_ = await asyncio.gather(*(opened() for _ in range(4)))
    assert await running.append_messages("old", said("still served")) == 2
    assert await upgraded.get_messages("old") == said("kept", "still served")
    assert (await upgraded.transactor.backend.check_health()).found == FORMAT + 1


async def test_a_migration_that_fails_halfway_leaves_nothing_behind(opened, deploy, monkeypatch):
    running = await opened()
    await running.create_session("old", "agent", messages=said("kept"))
    monkeypatch.setattr(cloudflare, "FORMAT", FORMAT + 1)

    await deploy(NOTES, "SELECT * FROM nowhere")

    for attempt in opened(), running.get_messages("old"):
        with pytest.raises(HelixError, match="nowhere"):
            await attempt
    assert (await running.transactor.backend.check_health()).found == FORMAT
    await deploy(NOTES)
    assert await (await opened()).get_messages("old") == said("kept")
