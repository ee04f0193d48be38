"""Bringing a database up to a release's format."""

from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from helix_temporal.core.errors import HelixError
from helix_temporal.stores import backend_for, migrations
from helix_temporal.testing.contract.scenarios import said
from tests.support.commands import ROOT, started
from tests.support.stores import on

NEXT = "CREATE TABLE helix_notes (note text);\nINSERT INTO helix_notes VALUES ('once');\n"

RIVAL = Path(__file__).with_name("rival.py")


async def start_at_once(url, *added):
    """Four processes open the store at one moment, and each creates a session."""
    async with AsyncExitStack() as stack:
        rivals = [
            await stack.enter_async_context(started(RIVAL, url, name, *added, cwd=ROOT))
            for name in "abcd"
        ]
        for rival in rivals:
            await rival.prints("ready")
        for rival in rivals:
            rival.process.stdin.close()
        assert [(await rival.ends()).status for rival in rivals] == [0] * 4, rivals


@pytest.fixture
def release(monkeypatch):
    """Makes this process a release that has some more scripts."""
    shipped = migrations.scripts
    return lambda *added: monkeypatch.setattr(
        migrations, "scripts", lambda dialect: [*shipped(dialect), *added]
    )


async def test_processes_that_start_at_once_on_an_empty_database_all_get_in(store_url, opened):
    await start_at_once(store_url)

    assert len(await (await opened(store_url)).list_sessions()) == 4


@on("sqlite", "postgres")
async def test_an_upgrade_runs_once_keeps_the_data_and_shuts_the_old_release_out(
    store_url, opened, release
):
    running = await opened(store_url)
    await running.create_session("old", "agent", messages=said("kept"))

    await start_at_once(store_url, NEXT)

    assert await running.append_messages("old", said("still served")) == 2
    with pytest.raises(HelixError) as caught:
        await opened(store_url)
    assert caught.value.code == "state_format_too_new"
    release(NEXT)
    assert await (await opened(store_url)).get_messages("old") == said("kept", "still served")


@on("sqlite", "postgres")
async def test_a_script_that_fails_halfway_leaves_nothing_behind(store_url, opened, release):
    await opened(store_url)
    release(f"{NEXT}SELECT * FROM no_such_table;\n")

    with pytest.raises(HelixError, match="no_such_table"):
        await opened(store_url)

    health = await backend_for(store_url).check_health()
    assert health.found == health.known - 1
    release(NEXT)
    await opened(store_url)


async def test_an_examination_migrates_nothing(store_url):
    for _ in range(2):
        assert (await backend_for(store_url).check_health()).found == 0
