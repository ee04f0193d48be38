"""Where the servers' programs come from."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from helix_temporal.core.errors import HelixError, InvalidInputError
from helix_workers.embedded import program


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """Nothing on PATH and nothing installed. Gives the folder that programs will go to."""
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("HELIX_PROGRAMS_DIR", str(tmp_path / "programs"))
    return tmp_path / "programs"


def pretend(path, version_line):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{version_line}'\n")
    path.chmod(0o755)
    return path


def test_unrelated_and_old_programs_on_path_are_passed_over(tmp_path, monkeypatch):
    candidates = [
        pretend(tmp_path / "unrelated/temporal", "temporal 3.0, a calendar"),
        pretend(tmp_path / "old/temporal", "temporal version 0.13.1 (Server 1.24.1, UI 2.28.0)"),
        pretend(tmp_path / "good/temporal", "temporal version 1.7.0 (Server 1.31.0, UI 2.49.1)"),
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(str(each.parent) for each in candidates))
    assert program("temporal") == candidates[-1]


def test_a_link_to_postgres_leads_to_its_sibling_programs(tmp_path, monkeypatch):
    real = program("postgres")
    (tmp_path / "postgres").symlink_to(real)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert program("postgres") == real
    assert real.with_name("initdb").exists()


def test_a_link_to_redis_keeps_the_name_that_makes_it_a_server(tmp_path, monkeypatch):
    checker = pretend(tmp_path / "redis-check-rdb", "Redis server v=7.0.15")
    (tmp_path / "redis-server").symlink_to(checker)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert program("redis-server") == tmp_path / "redis-server"


def test_rivals_install_once_over_what_a_killed_install_left(bare_machine, capfd):
    pretend_installed = bare_machine / "redis-server-8/bin/redis-cli"
    pretend_installed.parent.mkdir(parents=True)
    pretend_installed.write_text("half a file")

    with ThreadPoolExecutor() as rivals:
        [path] = set(rivals.map(program, ["redis-cli"] * 3))

    assert path == pretend_installed
    assert subprocess.check_output([path, "--version"], text=True).startswith("redis-cli 8.")
    assert program("redis-server") == path.with_name("redis-server")
    assert capfd.readouterr().err.count("Installing redis-server") == 1


def test_a_failed_install_says_in_one_line_what_to_do(bare_machine, tmp_path, monkeypatch):
    (tmp_path / "rattler.py").write_text("raise ConnectionError('no\\nnetwork')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    with pytest.raises(HelixError, match=r"\(no network\).* on PATH, or set HELIX_TEMPORAL") as e:
        program("temporal")
    assert e.value.code == "framework_embedded_service"


def test_a_programs_folder_that_cannot_be_made_says_what_to_do(bare_machine):
    bare_machine.touch()
    with pytest.raises(HelixError, match="HELIX_STORE"):
        program("postgres")


def test_an_unknown_program_is_refused():
    with pytest.raises(InvalidInputError, match="mysqld"):
        program("mysqld")


def test_rattler_is_not_loaded_by_the_application():
    script = "import sys, helix_workers.embedded; assert 'rattler' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
