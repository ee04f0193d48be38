"""`helix sessions rewind` and `branch`: restore a checkpoint, in place or in a copy."""

from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from helix_temporal.stores.queries.views import SessionInfo
from helix_workers.cli.exit_codes import UsageError
from helix_workers.cli.options import FROM_ENVIRONMENT, AsJson, Connection
from helix_workers.cli.output.reports import note, report
from helix_workers.cli.output.terminal import counted, visible
from helix_workers.cli.sessions.lookup import CheckpointId, SessionId, connect_to_session


async def rewind(
    session: SessionId,
    checkpoint: CheckpointId,
    /,
    *,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Restore a checkpoint's messages, state, pending calls and files. This can be undone."""
    async with connect_to_session(session, connection) as (_, handle):
        undo, info = await handle.rewind(checkpoint), await handle.info()
    report(
        json,
        _as_data(info) | {"checkpoint_id": checkpoint, "undo_checkpoint_id": undo},
        f"Rewound. The session {_summary(info)}.\n"
        f"To undo that: {connection.suggest('rewind', session, undo)}",
    )


async def branch(
    session: SessionId,
    new: Annotated[str | None, Parameter(help="The copy's id. Default: a random one.")] = None,
    /,
    *,
    checkpoint: Annotated[str | None, Parameter(help="Copy up to this checkpoint.")] = None,
    messages: Annotated[
        int | None, Parameter(help="Copy only so many messages.", validator=Number(gte=0))
    ] = None,
    json: AsJson = False,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Copy a session, as it stands or as it was, and print the copy's id."""
    if checkpoint is not None and messages is not None:
        raise UsageError("Give --checkpoint or --messages, not both.")
    async with connect_to_session(session, connection) as (_, handle):
        made = await handle.branch(checkpoint, message_index=messages, session_id=new)
        info = await made.info()
    report(json, _as_data(info) | {"source_id": session}, visible(info.id))
    if not json:
        note(f"The branch {_summary(info)}. To go on: {connection.suggest_chat(info.id)}")


def _as_data(info: SessionInfo) -> dict[str, object]:
    return {"session_id": info.id, "status": info.status, "message_count": info.message_count}


def _summary(info: SessionInfo) -> str:
    return f"has {counted(info.message_count, 'message')}, and is {info.status}"
