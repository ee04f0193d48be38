"""Puts what the product shows, and what the reference model expects, in the same terms."""

import re

from helix_temporal.core.errors import SessionNotFoundError
from tests.faults.reference.history import CONTINUE, Row

MISSING = {"status": "missing"}


def row_of(message):
    if result := message.result:
        if result.name.startswith("companion__") and not result.is_error:
            told = result.value
            return Row("tool", told.get("result", told["status"]), (result.call_id,))
        doubt = ", may have run" if "outcome is unknown" in result.text else ""
        return Row("tool", f"{result.error_code or result.text}{doubt}", (result.call_id,))
    if not message.hidden:
        return Row(message.role, message.text, tuple(call.call_id for call in message.calls))
    if message.text == CONTINUE:
        return Row("notice", CONTINUE)
    news = re.search(
        r"(call-\d+).*(answer-\d+|client_error|approved|denied|stale)", message.text, re.S
    )
    return Row("notice", news[2], (news[1],))


async def checkpoints_of(session, *, rolled_back=True):
    """Whether a rewind needs one more to be undone is the product's business."""
    return [c for c in await session.checkpoints(rolled_back=rolled_back) if c.kind != "undo"]


async def shown(session, has_checkpoints):
    try:
        info = await session.info()
    except SessionNotFoundError:
        return MISSING
    checkpoints = await checkpoints_of(session, rolled_back=False) if has_checkpoints else []
    return {
        "status": info.status,
        "messages": [row_of(message) for message in await session.messages()],
        "count": info.message_count,
        "credits": info.state.get("credits", 0),
        "pending": [(call.call_id, call.name) for call in info.pending],
        "queue": [(queued.mode, queued.text) for queued in await session.queued()],
        "runs": [run.status for run in await session.runs()],
        "checkpoints": [checkpoint.message_count for checkpoint in checkpoints],
    }


def expected(model):
    if model.status == "missing":
        return MISSING
    now = model.now
    checkpoints = () if model.is_copy else now.checkpoints
    return {
        "status": model.status,
        "messages": list(now.rows),
        "count": len(now.rows),
        "credits": now.credits,
        "pending": [(call.id, call.tool) for call in model.pending],
        "queue": list(model.queue),
        "runs": [own if n in now.runs else "rolled_back" for n, own in enumerate(model.runs)],
        "checkpoints": [len(model.checkpoints[number].rows) for number in checkpoints],
    }
