"""Raises the process's limit on open files, which by default is too low for 1,000 streams."""

import logging
import sys
from contextlib import suppress

logger = logging.getLogger("helix.worker")


def allow_open_files(connections: int) -> None:
    """Make room for that many connections, as far as the hard limit allows, or log a warning."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * connections  # The rest is for the store, the engine and whatever tools open.
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(ValueError, OSError):  # macOS has a further limit of its own.
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        soft = allowed
    if soft < wanted:
        logger.warning(
            "This process may open %d files, and each model request takes one. "
            "Raise `ulimit -n` to %d, or lower --concurrency.",
            soft,
            wanted,
        )
