"""Tells the log, and other processes, when the store isn't taking a worker's writes."""

import asyncio
import logging
from contextlib import suppress
from itertools import count

from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.stores.write_health import WriteHealth

logger = logging.getLogger("helix.store")

TICK = 0.25
"""Seconds between looks. The others are counted in ticks."""
SETTLE = 4
"""How long trouble must last to be told, and how long it must be gone to be over."""
REPORT_EVERY = 8
REMIND_EVERY = 240

REPORT_TIMEOUT = 2.0
NAMED_SESSIONS = 3


async def watch_store(health: WriteHealth, worker: str) -> None:
    """Log each outage as it begins, once a minute while it lasts, and as it ends."""
    while True:
        troubled = 0
        while troubled < SETTLE:
            await asyncio.sleep(TICK)
            troubled = troubled + 1 if health.error else 0
        await _follow_outage(health, worker)


async def _follow_outage(health: WriteHealth, worker: str) -> None:
    now = asyncio.get_running_loop().time
    began, calm = now() - SETTLE * TICK, 0
    for tick in count():
        calm = 0 if health.error else calm + 1
        if calm == SETTLE:
            break
        if tick % REMIND_EVERY == 0 and health.error:
            _warn(health, now() - began)
        if tick % REPORT_EVERY == 0:
            await _report(health, worker)
        await asyncio.sleep(TICK)
    await _report(health, worker)
    logger.warning("The store takes writes again, after %.0f s.", now() - began - SETTLE * TICK)


def _warn(health: WriteHealth, seconds: float) -> None:
    waiting = [repr(session_id) for session_id in health.held_up]
    if more := waiting[NAMED_SESSIONS:]:
        waiting[NAMED_SESSIONS:] = [f"and {len(more)} more"]
    logger.error(
        "Writes to the store have been failing for %.0f s, and runs wait until they succeed. "
        "Check that it is up, writable and not full. %sThe error: %s",
        *(seconds, f"Held up: {', '.join(waiting)}. " if waiting else "", health.error),
        extra={"code": ErrorCode.STATE_STORE_UNAVAILABLE},
    )


async def _report(health: WriteHealth, worker: str) -> None:
    # If even this write fails, a reader finds out by trying one of its own.
    with suppress(HelixError, TimeoutError):
        async with asyncio.timeout(REPORT_TIMEOUT):
            await health.report(worker)
