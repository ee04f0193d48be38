"""Seeding, reading, comparing and exporting, with nothing but a store."""

import os

import pytest

from helix_temporal import HelixError, InputLimits, SessionFiles
from helix_temporal.core.session.blob_refs import digest_of
from helix_temporal.stores.connection import open_store
from helix_temporal.testing.contract.scenarios import refused
from helix_temporal.workspaces.import_export import read_seed
from tests.support.trees import picture, plant, plant_oddities, texts


async def seeded(store, folder):
    await store.create_session("s", "agent", workspace=folder)
    return SessionFiles(store, "s")


async def test_modes_odd_names_links_and_empty_folders_survive(store, tmp_path):
    seed = plant_oddities(tmp_path / "seed")
    session = await seeded(store, seed)

    await session.export(tmp_path / "new/out")

    assert picture(tmp_path / "new/out") == picture(seed)
    files = {file.path: file for file in await session.files()}
    assert files.keys() == picture(seed).keys()
    assert (files["run"].mode, files["run"].size, files["up"].target) == (0o755, 9, "..")


async def test_a_file_does_not_keep_set_user_id(store, tmp_path):
    (plant(tmp_path / "seed", {"run": ""}) / "run").chmod(0o6755)

    [file] = await (await seeded(store, tmp_path / "seed")).files()

    assert file.mode == 0o755


async def test_seeding_leaves_out_git_and_the_data_folder_and_writes_nothing(sqlite_url, tmp_path):
    names = [".git/HEAD", "lib/.git", ".helix/db", "var/data/db", ".gitignore", "data/kept"]
    seed = plant(tmp_path / "seed", dict.fromkeys(names, "x"))
    before = picture(seed)

    async with open_store({"store": sqlite_url, "data_dir": seed / "var/data"}) as store:
        assert list(await texts(await seeded(store, seed))) == [".gitignore", "data/kept"]
        async with refused(store, "validation_error", "t"):
            await store.create_session("t", "agent", workspace=seed / "var/data")

    assert picture(seed) == before


@pytest.mark.parametrize("folder", ["missing", "seed/file", "seed", "", "a\0b", "\ud800", 5, True])
async def test_a_bad_seed_is_refused(store, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    os.mkfifo(plant(tmp_path / "seed", {"file": ""}) / "fifo")

    async with refused(store, "validation_error"):
        await seeded(store, folder)


async def test_a_seed_that_is_too_large_is_refused_unread(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2**40)

    with pytest.raises(HelixError, match="workspace_bytes") as refusal:
        await read_seed(tmp_path, InputLimits(), [])

    assert refusal.value.code == "validation_limit_exceeded"


async def test_reading_what_is_not_there_has_a_code(store, tmp_path):
    session = await seeded(store, plant_oddities(tmp_path / "seed"))
    await store.create_session("other", "agent")
    [foreign] = await store.list_checkpoints("other")

    assert await session.read_file("./locked/in/file") == b"x"
    assert await SessionFiles(store, "other").files() == []
    for code, attempt in [
        *(("state_file_not_found", session.read_file(p)) for p in ("no", "up", "empty", "/run")),
        ("validation_error", session.read_file(None)),
        ("state_checkpoint_not_found", session.files("nonsense")),
        ("state_checkpoint_foreign", session.diff(foreign.id)),
        ("state_session_not_found", SessionFiles(store, "nobody").files()),
    ]:
        async with refused(store, code):
            await attempt


async def test_export_needs_a_new_or_empty_folder(store, tmp_path):
    session = await seeded(store, plant(tmp_path / "seed", {"a": "theirs"}))
    taken = plant(tmp_path / "taken", {".hidden": "mine"})

    for folder in taken, taken / ".hidden":
        async with refused(store, "validation_error"):
            await session.export(folder)
    await session.export(plant(tmp_path / "empty", {}))

    assert list(picture(taken)) == [".hidden"]
    assert list(picture(tmp_path / "empty")) == ["a"]


async def test_a_damaged_blob_is_an_error_and_leaves_no_partial_export(store, tmp_path):
    session = await seeded(store, plant(tmp_path / "seed", {"in/a": "text"}))
    await store.transactor.commit("s", lambda c: c.blobs.update({digest_of(b"text"): b""}))

    for attempt in (
        session.read_file("in/a"),
        session.export(tmp_path / "out"),
        store.clone_session("s", "copy"),
    ):
        async with refused(store, "state_invalid"):
            await attempt

    assert not (tmp_path / "out").exists()


async def test_a_diff_gives_each_path_its_kind_and_text_its_lines(store, tmp_path):
    same = {"same": "x", "mode": "x"}
    old = plant(tmp_path / "old", same | {"edit": "a\nb\n", "gone": "g\n", "image": b"\0"})
    new = plant(tmp_path / "new", same | {"edit": "a\nc", "in/new": "n\n", "image": b"\0\1"})
    (new / "mode").chmod(0o700)
    session, files = await seeded(store, old), await read_seed(new, store.limits, [])
    await store.transactor.commit("s", lambda tx: tx.change_files(files))
    [first], last = await store.list_checkpoints("s"), await store.create_checkpoint("s")

    changes = await session.diff(first.id)

    no_newline = "\\ No newline at end of file\n"
    assert [(change.path, change.kind, change.diff) for change in changes] == [
        ("edit", "modified", f"--- a/edit\n+++ b/edit\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n{no_newline}"),
        ("gone", "removed", "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-g\n"),
        ("image", "modified", None),
        ("in", "added", None),
        ("in/new", "added", "--- /dev/null\n+++ b/in/new\n@@ -0,0 +1 @@\n+n\n"),
        ("mode", "modified", None),
    ]
    assert changes[-1].after.mode == 0o700
    assert (await session.diff(last.id, first.id))[1].kind == "added"
    assert await session.diff(last.id) == []
