"""What the adapters share whose programs run an extension of ours, which holds every call."""

import shutil
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from pathlib import Path

from helix_temporal.coding.adapters.events import (
    Allow,
    Answer,
    CallResult,
    Deny,
    Ended,
    Ending,
    Failed,
    PermissionRequest,
    ProgramEvent,
    Reply,
)
from helix_temporal.coding.adapters.interface import Adapter, TurnSetup
from helix_temporal.coding.adapters.json_lines import Json, JsonLines, ProgramError
from helix_temporal.core.messages import CallError, ToolCallPart

_EXTENSIONS = Path(__file__).with_name("extensions")


class ExtendedAdapter(Adapter):
    """Keeps a turn's open calls, and answers the extension's questions about them."""

    can_edit_arguments = True

    def __init__(self, setup: TurnSetup) -> None:
        super().__init__(setup)
        self._program: JsonLines | None = None
        """Set once the program has been given the prompt."""
        self._is_interrupted = False
        self._ending: Ending = Ended()
        self._open_calls: dict[str, ToolCallPart] = {}
        self._denied: set[str] = set()

    async def run(self, prompt: str | None) -> AsyncGenerator[ProgramEvent, None]:
        """Start the program and follow its turn."""
        if prompt is None:
            raise ValueError(f"{self.title} can't defer a call, so a turn needs a prompt.")
        try:
            if self.setup.session_id and not self.session_files(self.setup.home):
                raise ProgramError(f"{self.title}'s session {self.setup.session_id} has no file.")
            shutil.copytree(_EXTENSIONS, self.setup.home / ".helix", dirs_exist_ok=True)
            async with aclosing(self._follow(prompt)) as events:
                async for event in events:
                    yield event
        except ProgramError as error:
            self._ending = Failed(error.failure)
        yield Ended(interrupted=True) if self._is_interrupted else self._ending

    def answer(self, call_id: str, answer: Answer) -> None:
        """Let a call run, or give it the denial as its result."""
        match answer:
            case Allow(arguments):
                self._send_answer(call_id, {"arguments": arguments, "notice": answer.notice})
            case Deny(reason):
                self._denied.add(call_id)
                self._send_answer(call_id, {"denial": reason})
            case _:
                raise ValueError(f"{self.title} can't defer a call.")

    def interrupt(self) -> None:
        """Ask the program to stop. One that is still starting gets the prompt first."""
        self._is_interrupted = True
        self._send_interrupt()

    @abstractmethod
    def _follow(self, prompt: str) -> AsyncGenerator[ProgramEvent, None]:
        """The turn's events but the last, which goes in `_ending`."""

    @abstractmethod
    def _send_answer(self, call_id: str, answer: Json) -> None: ...

    @abstractmethod
    def _send_interrupt(self) -> None: ...

    def _write(self, path: str, text: str) -> str:
        """Put a file in the home. Returns its path as the program sees it."""
        file = self.setup.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return f"{self.setup.home_inside}/{path}"

    def _replied(self, reply: Reply) -> Iterator[ProgramEvent]:
        for call in self._open_calls.values():
            text = f"{self.title} went on without a result for this call."
            yield CallResult(call.error(CallError.OUTCOME_UNKNOWN, text))
        self._open_calls = {call.call_id: call for call in reply.message.calls}
        self._denied.clear()
        yield reply

    def _asked(self, call_id: str, *, only_reads: bool) -> Iterator[ProgramEvent]:
        if call_id not in self._open_calls:
            self.answer(call_id, Deny("The reply was cut short, so this call did not run."))
        elif only_reads:
            self.answer(call_id, Allow())
        else:
            yield PermissionRequest(self._open_calls[call_id])

    def _call_ended(
        self, call_id: str, text: str, error: CallError | None
    ) -> Iterator[ProgramEvent]:
        if error and call_id in self._denied:
            error = CallError.DENIED
        elif error is CallError.TOOL_ERROR and self._is_interrupted:
            error = CallError.ABORTED
        if call := self._open_calls.pop(call_id, None):
            yield CallResult(call.error(error, text) if error else call.answer(text))
