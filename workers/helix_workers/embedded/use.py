"""Being one of a service's users: arriving, finding the server, and leaving."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from helix_temporal.config.settings import make_data_folder
from helix_temporal.core.errors import InvalidInputError
from helix_workers.embedded.errors import EmbeddedServiceError, require_supported_platform
from helix_workers.embedded.folder import Folder, Service, Status
from helix_workers.embedded.locks import Lock
from helix_workers.embedded.orphans import stop_orphans
from helix_workers.embedded.programs import program
from helix_workers.embedded.server import cause
from helix_workers.embedded.services import SERVERS
from helix_workers.embedded.supervisor import START_SECONDS
from helix_workers.embedded.temporal import Temporal

_POLL_SECONDS = 0.02
# Longer than any of the supervisor's own waits, whose failure says more than ours can.
_PATIENCE_SECONDS = START_SECONDS + 30


@asynccontextmanager
async def embedded(service: Service, data_dir: Path) -> AsyncIterator[str]:
    """Yield the address of the data folder's server, which runs for as long as anyone uses it."""
    folder = _folder(service, data_dir)
    async with AsyncExitStack() as stack:
        try:
            make_data_folder(folder.data_dir)
            folder.path.mkdir(mode=0o700, exist_ok=True)
            door = stack.enter_context(Lock(folder.door_lock))
            users = stack.enter_context(Lock(folder.users_lock))
            supervisor = stack.enter_context(Lock(folder.supervisor_lock))
            async with _through(door, folder):
                await _until(users.try_shared, folder)
            stack.push_async_callback(_leave, folder, door, users, supervisor)
            status = await _ready(folder, supervisor)
            address = await asyncio.to_thread(SERVERS[service].address, folder, status.ports)
        except OSError as error:
            raise EmbeddedServiceError(
                f"Embedded {service} can't use {folder.path}: {error}"
            ) from error
        yield address


def server_pid(service: Service, data_dir: Path) -> int | None:
    """The process id of the data folder's server, or None unless it is up and ready."""
    status = _folder(service, data_dir).status()
    return status.pid if status else None


def temporal_ui(data_dir: Path) -> str | None:
    """The URL of the data folder's Temporal UI, or None unless Temporal is up and ready."""
    status = _folder("temporal", data_dir).status()
    return Temporal.ui(status.ports) if status and status.pid else None


def _folder(service: Service, data_dir: Path) -> Folder:
    require_supported_platform()
    if service not in SERVERS:
        raise InvalidInputError(f"No embedded service is named {service!r}: use {list(SERVERS)}.")
    return Folder(service, data_dir)


async def _ready(folder: Folder, supervisor: Lock) -> Status:
    """Wait for the server, launching a supervisor if there is none."""
    launched = False

    def has_news() -> bool:
        return folder.status() is not None or not supervisor.is_owned()

    while True:
        await _until(has_news, folder)
        if status := folder.status():
            if status.failure:
                raise _did_not_start(folder, status.failure)
            return status
        if not supervisor.is_owned():
            if launched:
                raise _did_not_start(folder, "its supervisor ended")
            await asyncio.to_thread(_launch, folder)
            launched = True


def _launch(folder: Folder) -> None:
    """Return once a supervisor holds its lock: this one, or a rival that was quicker."""
    server = program(SERVERS[folder.service].program_name)
    script = Path(__file__).with_name("launch.py")
    launch = subprocess.run(
        [sys.executable, "-I", script, folder.service, folder.data_dir, server],
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        start_new_session=True,
    )
    if launch.returncode != 0:
        raise _did_not_start(folder, cause(launch.stderr, launch.returncode))


async def _leave(folder: Folder, door: Lock, users: Lock, supervisor: Lock) -> None:
    """Stop using the server and, as its last user, wait until it has stopped."""
    async with _through(door, folder):
        users.release()
        # Either nobody holds the lock, or the supervisor has already taken it in order to leave.
        was_last = users.try_exclusive() or users.is_owned()
        users.release()
        if was_last:
            await _until(lambda: not supervisor.is_owned(), folder)
            await asyncio.to_thread(stop_orphans, folder)


@asynccontextmanager
async def _through(door: Lock, folder: Folder) -> AsyncIterator[None]:
    await _until(door.try_exclusive, folder)
    try:
        yield
    finally:
        door.release()


async def _until(condition: Callable[[], bool], folder: Folder) -> None:
    # Polled, because a thread that is blocked on a lock can't be cancelled.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise EmbeddedServiceError(
                f"Embedded {folder.service} has been starting or stopping for "
                f"{_PATIENCE_SECONDS} s; is one of its processes suspended? See {folder.log}"
            )
        await asyncio.sleep(_POLL_SECONDS)


def _did_not_start(folder: Folder, reason: str) -> EmbeddedServiceError:
    return EmbeddedServiceError(
        f"Embedded {folder.service} did not start: {reason.rstrip('.')}. See {folder.log}"
    )
