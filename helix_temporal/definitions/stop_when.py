"""The `Step` that an agent's `stop_when` function is called with."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from helix_temporal.core.messages import Message, ToolCallPart, ToolResultPart, Usage


@dataclass(frozen=True)
class Step:
    """The step that has just ended: one reply of the model, and the results of its calls."""

    number: int
    """Counted from 1 within the turn."""
    messages: Sequence[Message]
    """The whole history, which ends with this step."""
    state: Any
    usage: Usage
    """What the run has used so far."""

    @property
    def reply(self) -> Message:
        """The model's reply in this step."""
        return next(m for m in reversed(self.messages) if m.role == "assistant")

    @property
    def calls(self) -> tuple[ToolCallPart, ...]:
        """The tool calls in that reply."""
        return self.reply.calls

    @property
    def results(self) -> list[ToolResultPart]:
        """The results of those calls, in order."""
        rows = (message.result for message in reversed(self.messages) if message.result)
        return list(islice(rows, len(self.calls)))[::-1]
