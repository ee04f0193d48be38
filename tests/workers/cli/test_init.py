"""`helix init`, and the project that it writes."""

import asyncio
import json
import sys
import tomllib

from helix_workers.cli.init import requirement
from tests.support.commands import ROOT, finished


def test_the_new_project_s_own_tests_pass(in_process, tmp_path):
    folder = tmp_path / "new" / "My Shop"

    status, out, _ = in_process("init", str(folder))

    tests = asyncio.run(finished(sys.executable, "-m", "pytest", cwd=folder))
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert (status, tests.status, "2 passed" in tests.out) == (0, 0, True), tests
    assert f"cd '{folder}'" in out
    assert project["name"] == "my-shop"
    assert project["dependencies"] == [f"helix-temporal @ {ROOT.as_uri()}"]


def test_a_file_in_the_way_is_kept_and_nothing_is_written(in_process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "README.md").write_text("Mine.")

    taken, not_a_folder = in_process("init"), in_process("init", "README.md")

    assert (taken[0], "already has README.md" in taken[2]) == (1, True)
    assert (not_a_folder[0], "Can't write to README.md" in not_a_folder[2]) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"README.md": "Mine."}


def test_a_write_that_fails_midway_leaves_no_half_project(in_process, tmp_path):
    (tmp_path / "README.md").symlink_to("nowhere")

    status, _, _ = in_process("init", str(tmp_path))

    assert (status, [path.name for path in tmp_path.iterdir()]) == (1, ["README.md"])


def test_helix_is_required_from_where_it_was_installed():
    cloned = {"url": "https://example.com/h", "vcs_info": {"vcs": "git", "commit_id": "abc"}}

    assert requirement("1.2", json.dumps(cloned)).endswith(" @ git+https://example.com/h@abc")
    assert requirement("1.2", None) == "helix-temporal>=1.2"
