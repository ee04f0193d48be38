"""The script that installs one conda-forge package: `install.py SPEC PREFIX`.

It is a process of its own so that its event loop, threads and umask are not the application's.
Progress goes to stderr, and the reason for a failure to stdout.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path


async def install(spec: str, prefix: Path) -> None:
    """Install into `prefix`, in place of whatever an interrupted install left there."""
    import rattler

    # Not a shared cache: files are linked from it, and would bring its permissions with them.
    downloads = prefix.with_name(f"{prefix.name}.downloads")
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Downloading {megabytes:.0f} MB", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:
        print(error, flush=True)
        status = 1
    # Skip the interpreter's shutdown, which rattler's native threads may still be calling into.
    os._exit(status)
