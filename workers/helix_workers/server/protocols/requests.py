"""What a request may change: one message of the user's, or answers to calls that wait.

Both protocols send the whole conversation each time. Nothing else in it is believed.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from helix_temporal import PendingCall, Session
from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.rules.inbox import IfBusy
from helix_temporal.core.session.blob_refs import fingerprint
from helix_temporal.core.session.head import WaitKind
from helix_temporal.core.session.records import SessionRecord
from helix_temporal.definitions.attachments import Prompt, message_of
from helix_temporal.json_schema import find_violation
from helix_workers.server.auth import Access
from helix_workers.server.protocols.transcripts import OUR_IDS, Line, Transcript


@dataclass(frozen=True)
class Said:
    """The user's message that a request ends with."""

    id: str
    content: Prompt
    may_edit: bool
    regenerate: bool
    request_id: str | None = None
    """Tells a repeat of an edit or a regenerate from another one, if the protocol has that."""


@dataclass(frozen=True)
class Answer:
    """A client tool's result, or a decision. With `error`, a failure or a denial."""

    call_id: str
    kind: WaitKind
    value: Any = None
    error: str | None = None
    is_text: bool = False
    """The protocol carries only text, so `value` may be JSON that was written out."""


@dataclass(frozen=True)
class Intent:
    """What a request asks for. With no message and no answers, it only wants to listen."""

    agent: str
    session_id: str
    said: Said | None
    answers: Sequence[Answer]


async def read(access: Access, agent: str, record: SessionRecord) -> Transcript:
    """A session that was asked for under the name of `agent`."""
    if record.agent != agent:
        raise InvalidInputError(
            f"Session {record.id!r} belongs to agent {record.agent!r}, not to {agent!r}."
        )
    return await Transcript.read(access.helix, record)


async def act(access: Access, intent: Intent) -> Transcript:
    """Do what is asked. Gives the session just after a message, or just before answers."""
    agent, session_id, said = intent.agent, intent.session_id, intent.said
    record = await (access.find if said else access.record)(session_id)
    before = await read(access, agent, record) if record else None
    stored = before.question(said.id) if before and said else None
    session = access.helix.session(session_id)
    if said and not stored:
        # What the browser has already done is kept, though the message overtakes the other calls.
        done = [answer for answer in intent.answers if answer.kind == "client"]
        has_answered = bool(before and await _answer(session, before.pending, done))
        await _send(access, intent, said, "interrupt" if has_answered else "error")
    elif before and said and stored and _replaces(before, stored, said):
        version = before.record.version
        key = said.request_id or f"version {version}"
        await session.edit(
            stored.index,
            said.content,
            expected_version=version,
            idempotency_key=key,
            message_id=said.id,
        )
    else:
        assert before
        await _answer(session, before.pending, intent.answers)
        return before
    after = await read(access, agent, await access.record(session_id))
    if not after.question(said.id):
        raise HelixError(
            f"Message {said.id!r} was edited or rewound away. Load the history again.",
            ErrorCode.STATE_CONCURRENCY_CONFLICT,
        )
    return after


async def _send(access: Access, intent: Intent, said: Said, if_busy: IfBusy) -> None:
    await access.admit(intent.agent, intent.session_id)
    if said.id.startswith(OUR_IDS):
        raise InvalidInputError(
            f"Session {intent.session_id!r} has no message {said.id!r} of the user's. "
            "Load its history again."
        )
    await access.helix.execute(
        intent.agent,
        said.content,
        session_id=intent.session_id,
        idempotency_key=said.id,
        message_id=said.id,
        if_busy=if_busy,
        owner=access.owner,
    )


def _replaces(before: Transcript, stored: Line, said: Said) -> bool:
    """Whether `said` is to run in place of a stored message, and is not just a repeat."""
    if fingerprint(message_of(said.content)) != fingerprint(stored.message):
        if said.may_edit:
            return True
        raise InvalidInputError(
            f"Message {said.id!r} is stored with another text or other files. Send it as an edit, "
            "or give it an id of its own."
        )
    is_being_answered = before.record.is_executing and stored is before.questions[-1]
    return said.regenerate and not is_being_answered


async def _answer(session: Session, pending: list[PendingCall], answers: Sequence[Answer]) -> bool:
    """Whether any of `answers` was for a call that waits."""
    given = {answer.call_id: answer for answer in answers}
    answered = [(call, given[call.call_id]) for call in pending if call.call_id in given]
    for call, answer in answered:
        if answer.kind != call.kind:  # Passed over, it would be sent again and again.
            wanted = "a result" if call.kind == "client" else "an approval or a denial"
            raise InvalidInputError(f"Call {call.call_id!r} waits for {wanted}.")
    for call, answer in answered:
        if call.kind == "client":
            value = _value(answer, call) if answer.error is None else None
            await session.submit_tool_result(call.call_id, value, error=answer.error)
        elif answer.error is None:
            await session.approve(call.call_id)
        else:
            await session.deny(call.call_id, answer.error or None)
    return bool(answered)


def _value(answer: Answer, call: PendingCall) -> Any:
    """Text counts as JSON if that fits the tool's return type: "42" is a number, or a string."""
    if not answer.is_text:
        return answer.value
    try:
        parsed = json.loads(answer.value)
        return (
            answer.value
            if call.result_schema and find_violation(call.result_schema, parsed)
            else parsed
        )
    except (ValueError, RecursionError):
        return answer.value
