"""A chat's ways of going back: `/undo`, `/edit` and `/retry`."""

from helix_temporal import Attachment, Message, SessionStatus
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import AttachmentPart
from helix_temporal.definitions.attachments import Prompt
from helix_temporal.stores.queries.views import SessionInfo
from helix_workers.cli.interactive.conversation import Conversation
from helix_workers.cli.interactive.slash_commands import EDIT, split_command
from helix_workers.cli.output.terminal import Terminal, counted, one_line

EXCERPT_LENGTH = 70


async def undo(talk: Conversation, terminal: Terminal) -> None:
    """Rewind to the last checkpoint before the user's last message."""
    seen, sent = await _look(talk)
    last = max(sent)
    target = [c for c in await talk.session.checkpoints() if c.message_count <= last][-1]
    redo = await talk.session.rewind(target.id, expected_version=seen.version)
    # A failure writes no checkpoint, so a message that got no reply goes with the next one.
    for index, message in sent.items():
        if index >= target.message_count:
            terminal.note(f'Took back "{one_line(message.text, EXCERPT_LENGTH)}".')
    terminal.note(f"To undo that: {talk.connection.suggest('rewind', seen.id, redo)}")


async def edit(talk: Conversation, arguments: str, terminal: Terminal) -> None:
    """`arguments` is `[N] TEXT`, where N counts the user's messages from 1."""
    seen, sent = await _look(talk)
    indexes = {str(number): index for number, index in enumerate(sent, 1)}
    number, text = split_command(arguments)
    if not number.isdecimal():
        number, text = str(len(sent)), arguments
    if not text:
        for number, index in indexes.items():
            terminal.note(f"{number:>3}  {one_line(sent[index].text, EXCERPT_LENGTH)}")
        terminal.note(f"{EDIT} N TEXT runs TEXT in place of one of these.")
    elif number in indexes:
        await talk.start(talk.session.edit(indexes[number], text, expected_version=seen.version))
    else:
        raise InvalidInputError(
            f"You have sent {counted(len(sent), 'message')}, so there is no number {number}. If "
            f"the text starts with that number, type {EDIT} {len(sent)} before it."
        )


async def retry(talk: Conversation, text: str | None) -> None:
    """Go on with a turn that didn't end well, or else run the last one afresh."""
    seen, sent = await _look(talk)
    session, last = talk.session, max(sent)
    if seen.status is SessionStatus.FAILED:
        await talk.start(session.retry(text, expected_version=seen.version))
    elif seen.status is SessionStatus.INTERRUPTED:
        await talk.start(session.resume(text, expected_version=seen.version))
    else:
        prompt = text or _prompt_of(sent[last])
        await talk.start(session.edit(last, prompt, expected_version=seen.version))


def _prompt_of(message: Message) -> Prompt:
    return [
        Attachment(part.data or b"", part.media_type, part.name)
        if isinstance(part, AttachmentPart)
        else part.text
        for part in message.parts
    ]


async def _look(talk: Conversation) -> tuple[SessionInfo, dict[int, Message]]:
    """The session, and what the user has sent in it, by index."""
    if talk.is_stored:
        seen, messages = await talk.session.info(), await talk.session.messages()
        if sent := {n: m for n, m in enumerate(messages) if m.role == "user" and not m.hidden}:
            return seen, sent
    raise InvalidInputError("There is no message of yours to go back to.")
