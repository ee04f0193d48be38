"""Prompts the user of a chat to answer a pending call."""

import asyncio
import re
from contextlib import suppress

from helix_temporal import Answered, Helix, PendingCall
from helix_temporal.core.errors import InvalidInputError, StoreUnavailableError
from helix_temporal.core.rules.answers import AnswerStatus
from helix_workers.cli.interactive.parse_answer import OUTCOMES, submit_text
from helix_workers.cli.interactive.slash_commands import COMMANDS, SAY, split_command
from helix_workers.cli.interactive.stdin import LineReader
from helix_workers.cli.output.pending_calls import describe_call
from helix_workers.cli.output.terminal import Terminal

ERROR = "/error"

POLL_INTERVAL = 0.25
"""Seconds between checks of the call. No event says that it closed while other calls still wait."""

HINTS = {
    "approval": f"Approve it? Type y, or n and any reason. {SAY} TEXT sends a message instead.",
    "client": f"Type the answer, or {ERROR} TEXT. {SAY} TEXT sends a message instead.",
}

_NO = re.compile(r"no?(?:[\s,.:;!]+(?P<reason>.*))?", re.IGNORECASE)


class CallPrompt:
    """The prompt for one pending call."""

    def __init__(
        self, helix: Helix, session_id: str, call: PendingCall, terminal: Terminal
    ) -> None:
        self._store = helix.store
        self._session = helix.session(session_id)
        self._call = call
        self._terminal = terminal

    async def ask(self, lines: LineReader) -> str | None:
        """Prompt until anyone closes the call. If the user types a slash command, return it."""
        self._terminal.note(describe_call(self._call), "bold")
        lines.discard_typeahead()
        while True:
            self._terminal.note(HINTS[self._call.kind])
            line = await self._line_unless_closed(lines)
            if line is None or split_command(line)[0] in COMMANDS:
                return line
            try:
                answered = await self._submit(line)
            except InvalidInputError as refusal:
                self._terminal.error(refusal.failure)
                continue
            if answered:
                if answered.status is not AnswerStatus.ACCEPTED:
                    self._terminal.warn(OUTCOMES[answered.status])
                return None

    async def _submit(self, line: str) -> Answered | None:
        """Submit `line` as the call's answer. Returns None if it isn't an answer."""
        session, call_id = self._session, self._call.call_id
        if self._call.kind == "approval":
            if line.strip().lower() in ("y", "yes"):
                return await session.approve(call_id)
            no = _NO.fullmatch(line.strip())
            return await session.deny(call_id, no["reason"]) if no else None
        word, rest = split_command(line)
        if word == ERROR:
            return await session.submit_tool_result(call_id, error=rest) if rest else None
        return await submit_text(session, call_id, line) if word else None

    async def _line_unless_closed(self, lines: LineReader) -> str | None:
        reading = asyncio.create_task(lines.read())
        try:
            while not (await asyncio.wait([reading], timeout=POLL_INTERVAL))[0]:
                # If a line arrived meanwhile, it was meant for this call: submit it anyway.
                if (reason := await self._close_reason()) and not reading.done():
                    reading.cancel()
                    lines.discard_typeahead()
                    self._terminal.warn(f"{lines.line_end}The call to {self._call.name} {reason}.")
                    return None
            return reading.result()
        finally:
            reading.cancel()

    async def _close_reason(self) -> str | None:
        session_id, call_id = self._call.session_id, self._call.call_id
        with suppress(StoreUnavailableError):
            call = (await self._store.transactor.load(session_id)).head.call(call_id)
            if not (call and call.is_waiting):
                closed = call or await self._store.get_marker(session_id, call_id)
                return "timed out" if closed and closed.timed_out else "was settled elsewhere"
        return None
