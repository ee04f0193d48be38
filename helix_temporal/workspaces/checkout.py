"""Brings a folder on disk to a manifest by changing only what differs, and removes folders."""

import asyncio
import os
import stat
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from helix_temporal.workspaces.fetch import Fetch, batches
from helix_temporal.workspaces.manifest import Entries


async def restore(top: Path, present: Entries, wanted: Entries, fetch: Fetch) -> None:
    """Turn `top`, which holds `present`, into `wanted`. Raises `OSError` if the disk refuses."""
    if present == wanted:
        return
    change = _Change(top, present, wanted)
    for batch in batches(await asyncio.to_thread(change.prepare)):
        await asyncio.to_thread(change.write, await fetch(batch))
    await asyncio.to_thread(change.close_folders)


def remove(top: Path) -> None:
    """Delete what can be deleted of a folder, however deep or read-only, and follow no link."""
    with suppress(OSError):
        if not stat.S_ISDIR(top.lstat().st_mode):
            top.unlink()
            return
        top.chmod(stat.S_IRWXU)
        folders = [top]
        while folders:
            folder = folders.pop()
            for child in list(folder.iterdir()):
                if stat.S_ISDIR(child.lstat().st_mode):
                    # Moved up, so that no path gets too long for the system.
                    child.chmod(stat.S_IRWXU)
                    folders.append(child.rename(top / uuid4().hex))
                else:
                    child.unlink()
            if folder != top:
                folder.rmdir()
        top.rmdir()


class _Change:
    """What differs is removed and made anew, so nothing is ever written through a link."""

    def __init__(self, top: Path, present: Entries, wanted: Entries) -> None:
        self._top = top
        self._present = present
        self._wanted = wanted
        self._opened: set[bytes] = set()
        """Folders that are writable for now, whatever their modes are to be."""
        self._unwritten: dict[str, list[bytes]] = defaultdict(list)

    def prepare(self) -> dict[str, int]:
        """Do all that needs no content, and give the sizes of the contents that are needed."""
        present, wanted = self._present, self._wanted
        paths = sorted(p for p in {*present, *wanted} if present.get(p) != wanted.get(p))
        for path in {*paths, *(path.rpartition(b"/")[0] for path in paths)}:
            if _is_folder(present, path):
                self._at(path).chmod(stat.S_IRWXU)
                self._opened.add(path)
        for path in reversed(paths):
            if path in present and not _is_folder(present, path):
                self._at(path).unlink()
            elif path in present and not _is_folder(wanted, path):
                self._at(path).rmdir()
        for path in paths:
            if path in wanted:
                self._make(path)
        return {digest: wanted[paths[0]].size for digest, paths in self._unwritten.items()}

    def write(self, contents: dict[str, bytes]) -> None:
        """Make the files that have these contents."""
        for digest, data in contents.items():
            for path in self._unwritten[digest]:
                with self._at(path).open("xb") as file:
                    os.fchmod(file.fileno(), self._wanted[path].mode)
                    file.write(data)

    def close_folders(self) -> None:
        """Give the folders their modes, now that nothing more goes into them."""
        for path in self._opened:
            if _is_folder(self._wanted, path):
                self._at(path).chmod(self._wanted[path].mode)

    def _make(self, path: bytes) -> None:
        entry = self._wanted[path]
        if entry.kind == "file":
            self._unwritten[entry.digest].append(path)
        elif entry.kind == "link":
            self._at(path).symlink_to(os.fsdecode(entry.target))
        elif path not in self._opened:
            self._at(path).mkdir(stat.S_IRWXU)
            self._opened.add(path)

    def _at(self, path: bytes) -> Path:
        return self._top / os.fsdecode(path)


def _is_folder(entries: Entries, path: bytes) -> bool:
    return path in entries and entries[path].kind == "folder"
