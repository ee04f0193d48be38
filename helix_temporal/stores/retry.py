"""Retries store calls with backoff while the store is unavailable."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from helix_temporal.core.errors import HelixError

T = TypeVar("T")

FIRST_DELAY = 0.05
LONGEST_DELAY = 2.0

PATIENCE = 5.0
"""Seconds for which a client's call is retried before the error reaches its caller."""


async def retry_while_unavailable(
    call: Callable[[], Awaitable[T]], patience: float = math.inf
) -> T:
    """Repeat `call` while it raises a retryable error, for up to `patience` seconds.

    The time counts from the first failure. `call` must be safe to repeat, since a commit that
    raised may have been written all the same.
    """
    deadline, delay = math.inf, FIRST_DELAY
    while True:
        try:
            return await call()
        except HelixError as error:
            now = time.monotonic()
            deadline = min(deadline, now + patience)
            if not error.retryable or now >= deadline:
                raise
        await asyncio.sleep(delay * random.uniform(0.5, 1))
        delay = min(delay * 2, LONGEST_DELAY)
