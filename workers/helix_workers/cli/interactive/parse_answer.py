"""Answers as a person gives them: a value typed as text, and what became of it in words."""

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
    """Submit `text` as JSON if it is JSON that fits the tool's return type, and else as it is.

    The store holds the type, and a refused answer changes nothing, so each reading is just tried.
    """
    hint = ""
    try:
        readings = [json.loads(text, parse_constant=_not_json), text]
    except RecursionError:
        readings, hint = (
            [text],
            " As JSON it is far past the limit nesting, so it was read as text.",
        )
    except ValueError as error:
        readings = [text]
        if text.lstrip().startswith(("{", "[")):
            hint = f" It isn't JSON, so it was read as text: {error}."
    refusals = []
    for reading in readings:
        try:
            return await session.submit_tool_result(call_id, result=reading)
        except InvalidInputError as refusal:
            refusals.append(refusal)
    raise type(refusals[0])(f"{refusals[0]}{hint}")


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")
