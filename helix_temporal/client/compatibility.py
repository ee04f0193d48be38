"""Refuses an answer or a restart that the current version's code couldn't go on from."""

from collections.abc import Sequence

from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.session.head import Call
from helix_temporal.core.transaction.commit import Transaction
from helix_temporal.engine.dispatcher import Dispatcher


async def check_resumable(dispatcher: Dispatcher, tx: Transaction, calls: Sequence[Call]) -> None:
    """The session stays as it is, to be answered after a rollback or a mended deploy."""
    session, deployments = tx.before, dispatcher.store.deployments
    if session.is_executing:
        return
    deployment = await deployments.load(session.app)
    version = deployment.find(deployment.current)
    if not (version and version.named) or (
        session.run and session.run.route.version == version.name
    ):
        return
    agent = (await deployments.manifest(session.app, version.name)).agents.get(session.agent)
    where = f"version {version.name!r}, on which session {session.id!r} would resume"
    if agent is None:
        raise HelixError(
            f"Agent {session.agent!r} is gone from {where}.", ErrorCode.VALIDATION_UNKNOWN_AGENT
        )
    defined = (call.part.name for call in calls if not call.placement.source)
    if gone := next((name for name in defined if name not in agent.tools), None):
        raise HelixError(
            f"Tool {gone!r} is gone from {where}. Bring it back, deny the call, or send a message.",
            ErrorCode.STATE_TOOL_GONE,
        )
    if agent.state_schema and tx.head.state:
        from helix_temporal.json_schema import find_violation  # It is slow to import.

        if problem := find_violation(agent.state_schema, tx.state(tx.head.state)):
            raise HelixError(
                f"The state doesn't fit {where}: {problem}. Give the agent upgrade_state=.",
                ErrorCode.STATE_SCHEMA_MISMATCH,
            )
