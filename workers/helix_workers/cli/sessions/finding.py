"""Finds the session that a command names."""

from helix_temporal import SessionStore
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.stores.views import SessionInfo


async def find_session(store: SessionStore, app: str, session_id: str) -> SessionInfo:
    """The session, unless it is another app's."""
    session = await store.get_session(session_id)
    if session.app != app:
        raise InvalidInputError(
            f"Session {session_id!r} belongs to app {session.app!r}, not to {app!r}. Name it with "
            "--app."
        )
    return session
