"""Shows a run's events: the model's words as the answer, and the rest as notes."""

from helix_temporal import Event, Session
from helix_temporal.core.data import to_json
from helix_temporal.core.events import (
    Custom,
    MessageAdded,
    StepReset,
    TextDelta,
    ToolEnd,
    ToolStart,
)
from helix_temporal.core.messages import TextPart
from helix_workers.cli.terminal import Terminal, one_line

EXCERPT_LENGTH = 200


class Transcript:
    """Give it a run's events in order."""

    def __init__(self, terminal: Terminal, session: Session) -> None:
        self._terminal = terminal
        self._session = session
        self.streamed = ""
        """What has been shown of the reply that is being written."""

    async def show(self, event: Event) -> None:
        """Show one event, if it is of a kind that a person wants to see."""
        terminal = self._terminal
        match event:
            case TextDelta(text=text):
                self.streamed += text
                terminal.write(text)
            case MessageAdded(message=message) if message.role == "assistant":
                self._finish_reply(await self._whole_text(event))
            case StepReset():
                dropped = " The unfinished reply above is dropped." if self.streamed else ""
                self._end_reply()
                terminal.warn(f"Asking the model again.{dropped}")
            case ToolStart(name=name, call=call):
                terminal.note(f"-> {_excerpt(f'{name} {call.text}')}", "cyan")
            case ToolEnd(name=name, result=result, error_code=None):
                terminal.note(f"<- {_excerpt(f'{name}: {result.text}')}")
            case ToolEnd(name=name, result=result, error_code=code):
                terminal.warn(f"<- {_excerpt(f'{name}: {result.text}')} ({code})")
            case Custom(name=name, data=data):
                terminal.note(f"   {_excerpt(name if data is None else f'{name} {to_json(data)}')}")

    async def _whole_text(self, event: MessageAdded) -> str:
        message = event.message
        if any(isinstance(part, TextPart) and part.ref for part in message.parts):
            [message] = await self._session.messages(offset=event.index, limit=1)
        return message.text

    def _finish_reply(self, text: str) -> None:
        """Deltas aren't durable, so some or all of the reply may not have been shown."""
        if text.startswith(self.streamed):
            self._terminal.write(text.removeprefix(self.streamed))
        elif text.strip() != self.streamed.strip():
            self._terminal.end_line()
            self._terminal.write(text)
        self._end_reply()

    def _end_reply(self) -> None:
        self.streamed = ""
        self._terminal.end_line()


def _excerpt(text: str) -> str:
    return one_line(text, EXCERPT_LENGTH)
