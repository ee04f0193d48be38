"""The client's side of an embedded service: register as a user, wait for the server, leave."""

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
from helix_workers.embedded.supervisor import SERVERS, START_SECONDS
from helix_workers.embedded.temporal import Temporal

_POLL_SECONDS = 0.02
# Longer than the supervisor's own timeouts, whose errors are more specific than ours.
_TIMEOUT_SECONDS = START_SECONDS + 30


@asynccontextmanager
async def embedded(service: Service, data_dir: Path) -> AsyncIterator[str]:
    """Yield the address of the data folder's server, which runs for as long as anyone uses it."""
    folder = _folder(service, data_dir)
    async with AsyncExitStack() as stack:
        try:
            make_data_folder(folder.data_dir)
            folder.path.mkdir(mode=0o700, exist_ok=True)
            entry = stack.enter_context(Lock(folder.entry_lock))
            users = stack.enter_context(Lock(folder.users_lock))
            supervisor = stack.enter_context(Lock(folder.supervisor_lock))
            async with _holding(entry, folder):
                await _until(users.try_shared, folder)
            stack.push_async_callback(_leave, folder, entry, users, supervisor)
            status = await _wait_until_ready(folder, supervisor)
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


async def _wait_until_ready(folder: Folder, supervisor: Lock) -> Status:
    """Wait for the server, launching a supervisor if there is none."""
    launched = False

    def can_proceed() -> bool:
        return folder.status() is not None or not supervisor.is_owned()

    while True:
        await _until(can_proceed, folder)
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
    """Start a supervisor. Returns once one holds the lock, even if another process started it."""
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


async def _leave(folder: Folder, entry: Lock, users: Lock, supervisor: Lock) -> None:
    """Stop using the server. The last user also waits until it has stopped."""
    async with _holding(entry, folder):
        users.release()
        # We were last if the lock is free, or if the supervisor has taken it to shut down.
        was_last = users.try_exclusive() or users.is_owned()
        users.release()
        if was_last:
            await _until(lambda: not supervisor.is_owned(), folder)
            await asyncio.to_thread(stop_orphans, folder)


@asynccontextmanager
async def _holding(entry: Lock, folder: Folder) -> AsyncIterator[None]:
    await _until(entry.try_exclusive, folder)
    try:
        yield
    finally:
        entry.release()


async def _until(condition: Callable[[], bool], folder: Folder) -> None:
    # Polled, because a thread that is blocked on a lock can't be cancelled.
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise EmbeddedServiceError(
                f"Embedded {folder.service} has been starting or stopping for "
                f"{_TIMEOUT_SECONDS} s; is one of its processes suspended? See {folder.log}"
            )
        await asyncio.sleep(_POLL_SECONDS)


def _did_not_start(folder: Folder, reason: str) -> EmbeddedServiceError:
    return EmbeddedServiceError(
        f"Embedded {folder.service} did not start: {reason.rstrip('.')}. See {folder.log}"
    )
