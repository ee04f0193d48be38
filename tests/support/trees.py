"""Makes folders, and says exactly what is in one."""

import os
import stat
from pathlib import Path


def plant(top, files):
    """Make `top` with these files, given as text or bytes by path."""
    top.mkdir(exist_ok=True)
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return top


def plant_oddities(top):
    """All that a careless copy loses."""
    odd = os.fsdecode(b'\xff\xfe \n\\"-*')
    plant(top, {odd: b"\0\xff", "é/空": "", "run": "#!/bin/sh", "locked/in/file": "x"})
    (top / "empty").mkdir(0o750)
    for name, target in {"dangling": f"./{odd}//x/", "up": "..", "loop": "loop"}.items():
        (top / name).symlink_to(target)
    modes = {"run": 0o755, "locked/in/file": 0o400, "locked/in": 0o500, "locked": 0o555}
    for name, mode in modes.items():
        (top / name).chmod(mode)
    return top


def picture(top):
    """The mode and the content or target of everything in `top`."""

    def look(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        return stat.filemode(path.stat().st_mode), path.read_bytes() if path.is_file() else None

    paths = (Path(at, name) for at, folders, files in os.walk(top) for name in folders + files)
    return {str(path.relative_to(top)): look(path) for path in paths}


async def texts(session, checkpoint_id=None):
    """A session's files, as text by path."""
    files = [file.path for file in await session.files(checkpoint_id) if file.kind == "file"]
    return {path: (await session.read_file(path, checkpoint_id)).decode() for path in files}
