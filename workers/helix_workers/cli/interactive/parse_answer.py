"""Submits typed text as a client tool's result, and describes the outcome."""

import json
from typing import NoReturn

from helix_temporal import Answered, Session
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.rules.answers import AnswerStatus

OUTCOMES = {
    AnswerStatus.ACCEPTED: "The answer is accepted.",
    AnswerStatus.ALREADY_COMPLETED: "The call was already closed, so this answer changes nothing.",
    AnswerStatus.LATE: "The call had timed out, so nothing runs. The model will be told of this "
    "answer.",
    AnswerStatus.UNKNOWN_TOOL_CALL: "The session has no such call to answer.",
}


async def submit_text(session: Session, call_id: str, text: str) -> Answered:
    """Submit `text` as JSON if that fits the tool's return type, and otherwise as a string.

    Both are simply tried in turn: the store checks the type, and a refused answer changes nothing.
    """
    hint = ""
    try:
        candidates = [json.loads(text, parse_constant=_reject_constant), text]
    except RecursionError:
        candidates = [text]
        hint = " As JSON it is far past the limit nesting, so it was read as text."
    except ValueError as error:
        candidates = [text]
        if text.lstrip().startswith(("{", "[")):
            hint = f" It isn't JSON, so it was read as text: {error}."
    errors = []
    for candidate in candidates:
        try:
            return await session.submit_tool_result(call_id, result=candidate)
        except InvalidInputError as invalid:
            errors.append(invalid)
    raise type(errors[0])(f"{errors[0]}{hint}")


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")
