"""Bundles a copy of the Worker as a deploy would, with tools that get no network and no secrets."""

import shutil
import subprocess
from pathlib import Path

from tests.cloudflare.install import PROJECT, installed
from tests.support.coding.loopback import PYTHON_WITH_ONLY_LOOPBACK

BUILD_VARIABLE = "HELIX_TEST_WORKER"
"""Names the folder in which the Worker has been built."""

_EXEC = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"


def clean_environment(home):
    """All that Node gets: an empty home, and no telemetry or check for updates."""
    home.mkdir(parents=True, exist_ok=True)
    return {
        "PATH": f"{installed() / 'bin'}:/usr/bin:/bin",
        "HOME": str(home),
        "TMPDIR": str(home),
        "NO_COLOR": "1",
        "WRANGLER_SEND_METRICS": "false",
        "WRANGLER_SEND_ERROR_REPORTS": "false",
        "WRANGLER_HIDE_BANNER": "true",
        "CLOUDFLARE_CF_FETCH_ENABLED": "false",
    }


def copy_project(folder):
    """Fill `folder` with the Worker's project, its packages and the scripts that are here."""
    # What a developer has there for a real deploy, such as `.dev.vars`, stays out.
    ignored = shutil.ignore_patterns("node_modules", ".*")
    shutil.copytree(PROJECT, folder, ignore=ignored, dirs_exist_ok=True)
    (folder / "node_modules").symlink_to(installed() / "node_modules")
    for script in Path(__file__).parent.glob("*.js"):
        shutil.copy(script, folder)
    return folder


def run_tool(folder, tool, *arguments):
    """Run `node`, or a program of the Worker's packages, in a copy of the project."""
    program = installed() / ("bin" if tool == "node" else "node_modules/.bin") / tool
    unshare, *enter = PYTHON_WITH_ONLY_LOOPBACK
    return subprocess.run(
        [shutil.which(unshare), *enter, "-c", _EXEC, program, *arguments],
        cwd=folder,
        env=clean_environment(folder / ".home"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def build(folder):
    """Write `dist/index.js`, and the configuration's bindings as Miniflare's options."""
    for command in ("wrangler deploy --dry-run --outdir dist", "node bindings.js"):
        ran = run_tool(folder, *command.split())
        if ran.returncode:
            raise SystemExit(f"{command} failed:\n{ran.stdout}")
