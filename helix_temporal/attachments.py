"""Images and files, in a user's message or a tool's result."""

from dataclasses import dataclass, field
from typing import TypeAlias

from helix_temporal.core.limits import InputLimits
from helix_temporal.core.messages import ToolCallPart, ToolResultPart
from helix_temporal.values import to_data


@dataclass(frozen=True)
class Attachment:
    """An image or a file for the model to look at."""

    data: bytes = field(repr=False)
    media_type: str
    name: str = ""


Prompt: TypeAlias = str
"""What a user says."""


def result_of(call: ToolCallPart, value: object, limits: InputLimits) -> ToolResultPart:
    """The result of a call whose tool returned `value`."""
    result = call.answer(to_data("The result", value, limits))
    limits.check_text("The result", result.text)
    return result
