"""Sends a message: one commit that claims the session, then the start of its workflow."""

from uuid import uuid4

from helix_temporal.client.link import Link
from helix_temporal.client.run import Run
from helix_temporal.core.commit import Commit, StateChange
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.ids import RunKind
from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import Message
from helix_temporal.core.rules.starting import Turn, start_turn


def user_message(text: str, limits: InputLimits) -> Message:
    """What a caller said, checked."""
    if not isinstance(text, str):
        raise InvalidInputError(f"A message is a string, not a {type(text).__name__}.")
    limits.check_text("The message", text)
    if not text.strip():
        raise InvalidInputError("A message needs content, and this one is empty or blank.")
    return Message.user(text)


async def send(
    link: Link,
    session_id: str,
    agent: str,
    text: str,
    *,
    key: str | None = None,
    state: StateChange | None = None,
    kind: RunKind = "turn",
) -> Run:
    """Start a turn, in a new session if there is none."""
    store = link.store
    store.limits.check_id("A session id", session_id)
    if key is not None:
        store.limits.check_id("An idempotency key", key)
    turn = Turn(link.app, agent, user_message(text, store.limits), key or uuid4().hex, state, kind)
    route = await link.router.route(agent)

    def claim(commit: Commit) -> tuple[Commit, str]:
        return commit, start_turn(commit, turn, route)

    start, run_id = await link.commit(session_id, claim, create=(link.app, agent), undo=True)
    session = start.session
    if session.is_executing and session.fence.run_id == run_id:
        if start.is_empty:  # A repeat, whose first sender may have died before it could do this.
            await link.launch(session)
        await link.router.warn_if_unserved(session)
    return Run(link, session, await store.run_record(session, run_id))
