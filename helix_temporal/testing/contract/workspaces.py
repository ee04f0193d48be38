"""A workspace's blobs belong to one session."""

from pathlib import Path

from helix_temporal.client.files import SessionFiles
from helix_temporal.stores import SessionStore
from helix_temporal.testing.contract.fixtures import Fixtures
from helix_temporal.testing.contract.scenarios import contents


class WorkspaceContract(Fixtures):
    async def test_deleting_a_session_frees_its_files_and_harms_no_clone(
        self, store: SessionStore, tmp_path: Path
    ) -> None:
        files = {"empty": b"", "binary": bytes(range(256)) * 4096}
        files |= {f"note-{n}": b"%d" % n for n in range(600)}
        (tmp_path / "seed").mkdir()
        for name, data in files.items():
            (tmp_path / "seed" / name).write_bytes(data)
        nothing = await contents(store)
        await store.create_session("s", "agent", workspace=tmp_path / "seed")
        await store.clone_session("s", "copy")

        await store.delete_session("s")

        assert await contents(store) == nothing
        await SessionFiles(store, "copy").export(tmp_path / "out")
        assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == files
