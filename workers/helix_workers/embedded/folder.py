"""The files through which a service's users and its supervisor find each other."""

import json
import os
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from helix_workers.embedded.locks import Lock

Service = Literal["temporal", "postgres", "redis"]


@dataclass(frozen=True)
class Status:
    """A server's published state: `pid` while it is ready, or `failure` if it couldn't start."""

    ports: list[int]
    pid: int | None = None
    failure: str | None = None


class Folder:
    """The paths of one service inside a data folder."""

    def __init__(self, service: Service, data_dir: Path) -> None:
        self.service = service
        self.data_dir = Path(data_dir).absolute()
        self.path = self.data_dir / service
        self.log = self.path / "server.log"
        self.password_file = self.path / "password"
        self._status = self.path / "status.json"

        # Every user holds it shared. The supervisor exits once it gets it exclusively.
        self.users_lock = self.path / "users.lock"
        # Held by a user while it arrives or leaves, so that it can tell whether it is the last.
        self.entry_lock = self.path / "door.lock"
        # Held by the supervisor for as long as it lives.
        self.supervisor_lock = self.path / "supervisor.lock"
        # Inherited by every process that touches the data. The file holds their group's id.
        self.data_lock = self.path / "data.lock"

    def password(self) -> str:
        """The server's password."""
        return self.password_file.read_text().strip()

    def ensure_password(self) -> None:
        """Generate the password, unless there is one."""
        if not self.password_file.exists():
            write_private(self.password_file, secrets.token_hex(24))

    def publish(self, status: Status) -> Lock:
        """Write a new status. It is valid only while the returned lock stays open."""
        draft = self._status.with_suffix(".new")
        draft.write_text(json.dumps(asdict(status)))
        lock = Lock(draft)
        lock.wait_exclusive()
        draft.replace(self._status)
        return lock

    def status(self) -> Status | None:
        """The current status, or None if no live supervisor has published one."""
        try:
            lock = Lock(self._status, create=False)
        except (FileNotFoundError, NotADirectoryError):
            return None
        with lock, open(lock.fd, closefd=False) as file:
            return Status(**json.load(file)) if lock.is_owned() else None

    def last_ports(self) -> list[int]:
        """The ports in the latest status, even if its supervisor is gone."""
        try:
            return Status(**json.loads(self._status.read_text())).ports
        except (OSError, ValueError, TypeError):
            return []


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    draft = path.with_suffix(".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
