"""Creates and starts the embedded Postgres, as the user `nobody` if we are root."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from helix_workers.embedded.folder import Folder, write_private
from helix_workers.embedded.locks import Lock
from helix_workers.embedded.ports import HOST
from helix_workers.embedded.server import Command, Server, StartError, cause, unprivileged_account

_USER = "helix"
_SETTINGS = (
    f"listen_addresses={HOST}",
    "unix_socket_directories=",
    "fsync=on",
    "max_connections=300",
)


class Postgres(Server):
    """A Postgres server. Its data is in the folder `data`, which appears only once complete."""

    program_name = "postgres"
    ready_line = re.compile("database system is ready to accept connections")

    @staticmethod
    def address(folder: Folder, ports: Sequence[int]) -> str:
        return f"postgresql://{_USER}:{folder.password()}@{HOST}:{ports[0]}/postgres"

    def start(self, ports: Sequence[int], data_lock: Lock) -> subprocess.Popen[bytes]:
        cluster = self.folder.path / "data"
        if cluster.exists():
            self._check(cluster)
        else:
            self._create(cluster, data_lock)
        # The data lock shows that no server is left, whatever process now has the pid in this file.
        (cluster / "postmaster.pid").unlink(missing_ok=True)
        with _path_by_descriptor(cluster) as (path, fd):
            return Command(
                [self.program, "-D", path, f"--port={ports[0]}", *(f"--{s}" for s in _SETTINGS)],
                account=unprivileged_account(),
                fds=[data_lock.fd, fd],
            ).start()

    def _check(self, cluster: Path) -> None:
        stored = (cluster / "PG_VERSION").read_text().strip()
        running = re.search(r"\) (\d+)", Command([self.program, "--version"]).output())
        if running and running[1] != stored:
            raise StartError(
                f"its data is from Postgres {stored} but {self.program} is Postgres {running[1]}; "
                f"put Postgres {stored} first on PATH, or delete {self.folder.path} to start empty"
            )
        if not self.folder.password_file.exists():
            raise StartError(
                f"{self.folder.password_file} is missing; "
                f"restore it, or delete {self.folder.path} to start empty"
            )

    def _create(self, cluster: Path, data_lock: Lock) -> None:
        self.folder.ensure_password()
        draft = self.folder.path / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        write_private(draft / "password", self.folder.password())
        if account := unprivileged_account():
            for owned in (draft / "password", draft):
                os.chown(owned, account.uid, account.gid)
        with _path_by_descriptor(draft) as (path, fd):
            initdb = Command(
                [
                    self.program.with_name("initdb"),
                    f"--pgdata={path}/data",
                    f"--pwfile={path}/password",
                    f"--username={_USER}",
                    "--auth=scram-sha-256",
                    "--encoding=UTF8",
                    "--locale=C",
                ],
                env={"TZ": "UTC"},
                account=account,
                fds=[data_lock.fd, fd],
            ).start(subprocess.PIPE)
            output = initdb.communicate()[0].decode(errors="replace")
        if initdb.returncode != 0:
            print(output, flush=True)
            raise StartError(cause(output, initdb.returncode))
        (draft / "data").rename(cluster)
        shutil.rmtree(draft)


@contextmanager
def _path_by_descriptor(directory: Path) -> Iterator[tuple[Path, int]]:
    """A path to `directory`, and the descriptor that a child needs in order to use it.

    On Linux the path goes through the descriptor, not through the folders above, so these may be
    closed to `nobody` and have any name and length.
    """
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        shortcut = Path(f"/proc/self/fd/{fd}")
        yield shortcut if shortcut.exists() else directory, fd
    finally:
        os.close(fd)
