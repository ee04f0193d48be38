"""Reads all that is stored of a session's tree, and checks that it holds together."""

import json
from functools import partial
from typing import Any, TypeVar

from helix_temporal.core.errors import ErrorCode, HelixError, InvalidStoredStateError
from helix_temporal.core.invariants import Check, StoredSession, Violation, violations
from helix_temporal.core.messages import Content, Message
from helix_temporal.core.serialization import Frozen
from helix_temporal.core.session.events import StatePatch, StoredEvent
from helix_temporal.core.session.records import (
    Checkpoint,
    ChildRecord,
    LateRecord,
    Log,
    RecordKind,
    Row,
    RunRecord,
    SessionRecord,
    StateEntry,
)
from helix_temporal.stores import keys
from helix_temporal.stores.reader import Reader, map_backend_errors, rebuild_state
from helix_temporal.workspaces.fetch import batches, list_workspaces

F = TypeVar("F", bound=Frozen)

PAGE = 500
READ_ATTEMPTS = 50


async def verify(reader: Reader, session_id: str) -> list[Violation]:
    """What is wrong with a session and its descendants. It may be running meanwhile."""
    try:
        dossier = await _read(reader, session_id)
    except InvalidStoredStateError as error:
        found, children = [Violation(session_id=session_id, check="logs", message=str(error))], []
    else:
        found, children = violations(dossier), list(dossier.children)
        deeper: dict[Check, Any] = {"state": _check_states, "blobs": _check_blobs}
        for check, read in deeper.items():
            try:
                await read(reader, dossier)
            except InvalidStoredStateError as error:
                found.append(Violation(session_id=session_id, check=check, message=str(error)))
    for child in children:
        found += await verify(reader, child)
    if found:
        await reader.load(session_id)  # What goes missing with its session is no damage.
    return found


async def _read(reader: Reader, session_id: str) -> StoredSession:
    """Logs never change, so only the records have to be read between two commits."""
    for _ in range(READ_ATTEMPTS):
        session = await reader.load(session_id)
        runs = await reader.records(session_id, RecordKind.RUN, RunRecord)
        names = await reader.records(session_id, RecordKind.CHILD, ChildRecord)
        children = {name: child for name in names if (child := await reader.find(name))}
        excess = [log for log in Log if await _has_more(reader, session, log)]
        if keys.revision(await reader.load(session_id)) == keys.revision(session):
            break
    else:
        raise HelixError(
            f"Session {session_id!r} changes too fast to be verified. Try again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
            retryable=True,
        )
    if lost := names.keys() - children.keys():
        raise InvalidStoredStateError(f"Session {session_id!r} has lost its child {min(lost)}.")
    if excess:
        raise InvalidStoredStateError(
            f"Session {session_id!r} has more {excess[0]} than it counts."
        )
    return StoredSession(
        session,
        rows=await _log(reader, session, Log.ROWS, Row),
        events=[stored.event for stored in await _log(reader, session, Log.EVENTS, StoredEvent)],
        checkpoints=await _log(reader, session, Log.CHECKPOINTS, Checkpoint),
        runs=runs,
        children=children,
    )


async def _has_more(reader: Reader, session: SessionRecord, log: Log) -> bool:
    end = session.lengths[log]
    return bool(
        await map_backend_errors(
            reader.backend.read_log(keys.session_key(session.id), log, end, end + 1)
        )
    )


async def _log(reader: Reader, session: SessionRecord, log: Log, kind: type[F]) -> list[F]:
    end = session.lengths[log]
    return [
        entry
        for start in range(0, end, PAGE)
        for entry in await reader.entries(session.id, log, kind, start, min(start + PAGE, end))
    ]


async def _check_states(reader: Reader, dossier: StoredSession) -> None:
    """Every checkpoint's state can be rebuilt, and the patch events lead to the present one."""
    session = dossier.session
    refs = (checkpoint.head.state for checkpoint in dossier.checkpoints)
    for ref in {r.start: r for r in sorted(filter(None, refs), key=lambda r: r.stop)}.values():
        await reader.state(session.id, ref)
    patches = [StateEntry(patch=e.patch) for e in dossier.events if isinstance(e, StatePatch)]
    told = rebuild_state(session.id, [StateEntry(value={}), *patches])
    state = await reader.state(session.id, session.head.state)
    if json.dumps(told, sort_keys=True) != json.dumps(state, sort_keys=True):  # NaN equals itself.
        raise InvalidStoredStateError("Its state_patch events lead to another state than its own.")


async def _check_blobs(reader: Reader, dossier: StoredSession) -> None:
    session = dossier.session
    heads = [session.head, *(checkpoint.head for checkpoint in dossier.checkpoints)]
    queued = await reader.records(session.id, RecordKind.QUEUED, Message)
    late = await reader.records(session.id, RecordKind.LATE, LateRecord)
    parts: list[Content | None] = [
        *(part for row in dossier.rows for part in row.message.parts),
        *(part for message in queued.values() for part in message.parts),
        *(record.result for record in late.values()),
        *(run.output for run in dossier.runs.values()),
    ]
    fetch = partial(reader.blobs, session.id)
    sizes = {digest: 0 for head in heads for digest in head.digests}
    sizes |= {part.ref.digest: part.ref.size for part in parts if part and part.ref}
    sizes |= (await list_workspaces(fetch, (head.workspace for head in heads)))[1]
    for batch in batches(sizes):
        await fetch(batch)
