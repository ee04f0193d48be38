"""Builds the Worker, and runs pytest where there is no network but loopback.

python -m tests.cloudflare [PYTEST ARGUMENTS]    by default with -m 'cloudflare and not full'
python -m tests.cloudflare check [--write]       the Worker's types, lint and format
python -m tests.cloudflare python ARGUMENTS      Python in place of pytest, as for a benchmark
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from helix_workers.embedded.programs import _installed, _programs_dir, program
from tests.cloudflare.build import BUILD_VARIABLE, build, copy_project, run_tool
from tests.cloudflare.install import PROJECT
from tests.support.coding.loopback import PYTHON_WITH_ONLY_LOOPBACK


def check(folder, options):
    linted = run_tool(folder, "biome", "check", "--error-on-warnings", *options)
    if "--write" in options:
        shutil.copytree(folder / "src", PROJECT / "src", dirs_exist_ok=True)
    typed = run_tool(folder, "tsc")
    print(linted.stdout + typed.stdout, end="")
    return linted.returncode or typed.returncode


def install_other_programs():
    """A `full` test would install each on first use, but in the namespace it has no network."""
    from tests.support.coding.install import installed
    from tests.support.s3 import _MINIO

    for name in ("temporal", "redis-server", "bwrap"):
        program(name)
    _installed(_MINIO, "minio")
    for name in ("codex", "claude"):
        installed(name)


def run_python(folder, arguments):
    build(folder)
    # In the namespace we seem to be root, whose programs are in another folder.
    env = {BUILD_VARIABLE: str(folder), "HELIX_PROGRAMS_DIR": str(_programs_dir())}
    # Nor could pytest clear away other runs' folders, in which Postgres has files as `nobody`.
    root = Path(tempfile.gettempdir(), f"helix-cloudflare-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    env["PYTEST_DEBUG_TEMPROOT"] = str(root)
    return subprocess.call([*PYTHON_WITH_ONLY_LOOPBACK, *arguments], env=os.environ | env)


def share_for_ci():
    """Collecting the whole suite, in four processes, would cost more than these tests do."""
    files = sorted(Path(__file__).parents[1].rglob("test_*.py"))
    return ["-n", "2", *(file for file in files if b"mark.cloudflare" in file.read_bytes())]


def main(arguments):
    with tempfile.TemporaryDirectory(prefix="helix-worker-") as temporary:
        folder = copy_project(Path(temporary))
        match arguments:
            case ["check", *options]:
                return check(folder, options)
            case ["python", *rest]:
                return run_python(folder, rest)
        if "-m" in arguments:
            install_other_programs()
        chosen = arguments or share_for_ci()
        return run_python(folder, ["-m", "pytest", "-m", "cloudflare and not full", *chosen])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
