"""Wake-ups to Postgres, sent behind the commits that they tell of, and several at a time."""

import asyncio
import logging
from uuid import uuid4

from helix_temporal.core.redaction import describe
from helix_temporal.stores.backends.postgres.listener import CHANNEL
from helix_temporal.stores.backends.postgres.pool import Pool

logger = logging.getLogger("helix.store")

SPACING = 0.005
"""Seconds between two statements. A wake-up that follows a quiet spell goes at once."""
FAREWELL_TIMEOUT = 1.0


class Notifier:
    """In the commit itself, NOTIFY would hold a database-wide lock until that was on disk."""

    def __init__(self, pool: Pool) -> None:
        self.name = uuid4().hex[:12]
        """Follows each topic, so that the sender's own listener can pass over it."""
        self._pool = pool
        self._topics: set[str] = set()
        self._sender: asyncio.Task[None] | None = None

    def send(self, topic: str) -> None:
        """Wake `topic` in the other processes. If that fails, they only find out later."""
        self._topics.add(f"{topic}\t{self.name}")
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def close(self) -> None:
        """Send what is left."""
        if self._sender:
            await asyncio.wait([self._sender], timeout=FAREWELL_TIMEOUT)
            self._sender.cancel()

    async def _send(self) -> None:
        while self._topics:
            topics, self._topics = list(self._topics), set()
            try:
                sql = "SELECT pg_notify($1, topic) FROM unnest($2::text[]) topic"
                await self._pool.fetch(sql, CHANNEL, topics)
            except Exception as error:
                logger.debug("Sending wake-ups failed: %s", describe(error))
            await asyncio.sleep(SPACING)
