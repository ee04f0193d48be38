"""Redis, set up as a database: every write is on disk before it is acknowledged."""

import re
import subprocess
from collections.abc import Sequence

from helix_workers.embedded.folder import Folder, write_private
from helix_workers.embedded.locks import Lock
from helix_workers.embedded.ports import HOST
from helix_workers.embedded.server import Command, Server

_CONFIG = """\
bind {host}
port {port}
requirepass {password}
appendonly yes
appendfsync always
save ""
maxmemory-policy noeviction
"""


class Redis(Server):
    """A Redis server, configured by a file to keep the password off the command line."""

    program_name = "redis-server"
    ready_line = re.compile("Ready to accept connections")

    @staticmethod
    def address(folder: Folder, ports: Sequence[int]) -> str:
        return f"redis://:{folder.password()}@{HOST}:{ports[0]}/0"

    def start(self, ports: Sequence[int], data_lock: Lock) -> subprocess.Popen[bytes]:
        self.folder.ensure_password()
        config = self.folder.path / "redis.conf"
        write_private(
            config, _CONFIG.format(host=HOST, port=ports[0], password=self.folder.password())
        )
        # Redis expands wildcards in the file's whole path, so the file goes in by descriptor.
        with config.open() as file:
            return Command(
                [self.program, f"/dev/fd/{file.fileno()}"],
                cwd=self.folder.path,
                fds=[data_lock.fd, file.fileno()],
            ).start()
