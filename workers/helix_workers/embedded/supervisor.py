"""The detached process that keeps one server running for as long as it has users."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from helix_workers.embedded.folder import Folder, Service, Status
from helix_workers.embedded.locks import Lock
from helix_workers.embedded.orphans import STOP_SECONDS, exclusive_data_lock, watchdog
from helix_workers.embedded.ports import free_ports, is_free
from helix_workers.embedded.postgres import Postgres
from helix_workers.embedded.redis import Redis
from helix_workers.embedded.server import PORT_TAKEN, Server, StartError, cause
from helix_workers.embedded.temporal import Temporal

SERVERS: dict[Service, type[Server]] = {"temporal": Temporal, "postgres": Postgres, "redis": Redis}
START_SECONDS = 120
_POLL_SECONDS = 0.02
_PORT_ATTEMPTS = 5
_MAX_LOG_BYTES = 5 * 2**20


class Supervisor:
    """Starts a server, restarts it when it dies, and stops it when its users are gone."""

    def __init__(self, server: Server, users: Lock) -> None:
        self._server = server
        self._folder = server.folder
        self._users = users
        self._ports = self._folder.last_ports()
        self._has_served = False
        self._process: subprocess.Popen[bytes] | None = None
        self._published: Lock | None = None
        self._stop_requested = False

    def request_stop(self, *_: object) -> None:
        """Signal handler: stop even though there are users."""
        self._stop_requested = True

    def run(self) -> None:
        """Serve until no longer needed."""
        pause = 0.25
        while self._is_needed():
            try:
                self._serve()
                pause = 0.25
            except (StartError, OSError) as error:
                _log(f"the server did not start: {error}")
                self._publish(Status(self._ports, failure=str(error)))
                self._wait(pause)
                pause = min(pause * 2, 5)

    def _serve(self) -> None:
        try:
            process = self._start()
            if process is None:
                return
            self._has_served = True
            self._publish(Status(self._ports, pid=process.pid))
            while process.poll() is None and self._is_needed():
                time.sleep(_POLL_SECONDS)
            if process.returncode is not None:
                _log(f"the server ended by itself ({process.returncode})")
        finally:
            self._unpublish()
            self._stop()

    def _start(self) -> subprocess.Popen[bytes] | None:
        """Start the server and wait until it is ready. Returns None if the last user left first."""
        attempts_left = _PORT_ATTEMPTS
        while True:
            with exclusive_data_lock(self._folder) as data_lock:
                self._choose_ports()
                offset = self._folder.log.stat().st_size
                process = self._process = self._server.start(self._ports, data_lock)
            deadline = time.monotonic() + START_SECONDS
            while process.poll() is None:
                if self._server.ready_line.search(self._output(offset)):
                    return process
                if not self._is_needed():
                    return None
                if time.monotonic() > deadline:
                    raise StartError(f"it was not ready after {START_SECONDS} s")
                time.sleep(_POLL_SECONDS)
            output = self._output(offset)
            attempts_left -= 1
            if not (attempts_left and re.search(PORT_TAKEN, output)):
                raise StartError(cause(output, process.returncode))

    def _choose_ports(self) -> None:
        """Reuse the last ports if they are free, and always once a client may know them."""
        count = self._server.port_count
        usable = len(self._ports) == count and all(map(is_free, self._ports))
        if not (usable or self._has_served):
            self._ports = free_ports(count)

    def _stop(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            _log("the server did not stop in time, so it is killed")
            self._process.kill()
            self._process.wait()

    def _is_needed(self) -> bool:
        # Once ours, the lock is kept until we exit. A new user waits, then starts a new supervisor.
        return not (self._stop_requested or self._users.try_exclusive())

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self._is_needed():
            time.sleep(_POLL_SECONDS)

    def _output(self, offset: int) -> str:
        with self._folder.log.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def _publish(self, status: Status) -> None:
        self._unpublish()
        self._published = self._folder.publish(status)

    def _unpublish(self) -> None:
        if self._published is not None:
            self._published.close()
            self._published = None


def detach(folder: Folder, program: Path) -> None:
    """Leave a supervisor running in the background, unless `folder` has one already."""
    lock = Lock(folder.supervisor_lock)
    # Users probe this lock with a brief shared hold. Only an exclusive one is a supervisor.
    while not lock.try_exclusive():
        if lock.is_owned():
            return
    supervisor = Supervisor(SERVERS[folder.service](folder, program), Lock(folder.users_lock))
    log = _open_log(folder.log)
    if os.fork():
        return
    os.setsid()
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.signal(signal.SIGINT, supervisor.request_stop)
    signal.signal(signal.SIGTERM, supervisor.request_stop)
    with watchdog():
        supervisor.run()


def _open_log(path: Path) -> int:
    if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
        path.replace(path.with_suffix(".old.log"))
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def _log(message: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%S"), "supervisor:", message, flush=True)
