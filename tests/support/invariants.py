"""Holds a whole store to the invariants."""


async def broken_invariants(store):
    """What is wrong with any session in it."""
    sessions = await store.list_sessions(limit=1_000_000)
    return [found for session in sessions for found in await store.verify_session(session.id)]
