"""Installs Node and the Worker's npm packages, once per machine. Miniflare comes with wrangler."""

import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from helix_workers.embedded import programs
from helix_workers.embedded.locks import Lock
from tests.support.coding.install import _NODE

PROJECT = Path(__file__).parents[2] / "deploy" / "cloudflare"


@cache
def installed():
    """The folder with `bin/node` and `node_modules`. A change to `package.json` gives a new one."""
    manifest = (PROJECT / "package.json").read_bytes()
    prefix = programs._programs_dir() / f"cloudflare-{hashlib.sha256(manifest).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if not complete.exists():
        programs._make_public_directory(prefix.parent)
        with Lock(prefix.with_name(f"{prefix.name}.lock")) as lock:
            lock.wait_exclusive()
            if not complete.exists():
                _install(manifest, prefix, lock)
                complete.touch()
    return prefix


def _install(manifest, prefix, lock):
    shutil.rmtree(prefix, ignore_errors=True)
    programs._install(_NODE, prefix, lock)
    (prefix / "package.json").write_bytes(manifest)
    subprocess.run(
        ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"],
        check=True,
        cwd=prefix,
        env=os.environ | {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"},
        umask=0o022,
        pass_fds=[lock.fd],
    )
