"""Commits a stop, with the text that has been streamed so far."""

from collections.abc import Callable

from helix_temporal.client.link import Link
from helix_temporal.core.commit import Commit
from helix_temporal.stores.deltas import streamed_text


async def stop(
    link: Link, session_id: str, rule: Callable[[Commit, str], bool], run_id: str | None = None
) -> bool:
    """Stop the run `run_id`, or the one that is the latest now. It never hits the next."""
    target = [run_id] if run_id else []

    async def apply(commit: Commit) -> bool:
        session = commit.session
        latest = session.run.id if session.run else ""
        if not target:
            target.append(latest)
        return target == [latest] and rule(commit, await streamed_text(link.store.ledger, session))

    return await link.commit(session_id, apply)
