"""The chat commands `/undo`, `/edit` and `/retry`."""

from helix_temporal import Attachment, Message, SessionStatus
from helix_temporal.core.errors import InvalidInputError
from helix_temporal.core.messages import AttachmentPart
from helix_temporal.definitions.attachments import Prompt
from helix_temporal.stores.queries.views import SessionInfo
from helix_workers.cli.interactive.conversation import Conversation
from helix_workers.cli.interactive.slash_commands import EDIT, split_command
from helix_workers.cli.output.terminal import counted, one_line

EXCERPT_LENGTH = 70


async def undo(chat: Conversation) -> None:
    """Rewind to the last checkpoint before the user's last message."""
    info, sent = await _user_messages(chat)
    last = max(sent)
    target = [c for c in await chat.session.checkpoints() if c.message_count <= last][-1]
    redo = await chat.session.rewind(target.id, expected_version=info.version)
    # A failed turn has no checkpoint, so its message is undone together with the next one.
    for index, message in sent.items():
        if index >= target.message_count:
            chat.terminal.note(f'Took back "{one_line(message.text, EXCERPT_LENGTH)}".')
    chat.terminal.note(f"To undo that: {chat.connection.suggest('rewind', info.id, redo)}")


async def edit(chat: Conversation, arguments: str) -> None:
    """Replace one of the user's messages. `arguments` is `[N] TEXT`, where N counts from 1."""
    info, sent = await _user_messages(chat)
    indexes = {str(number): index for number, index in enumerate(sent, 1)}
    number, text = split_command(arguments)
    if not number.isdecimal():
        number, text = str(len(sent)), arguments
    if not text:
        for number, index in indexes.items():
            chat.terminal.note(f"{number:>3}  {one_line(sent[index].text, EXCERPT_LENGTH)}")
        chat.terminal.note(f"{EDIT} N TEXT runs TEXT in place of one of these.")
    elif number in indexes:
        await chat.start(chat.session.edit(indexes[number], text, expected_version=info.version))
    else:
        raise InvalidInputError(
            f"You have sent {counted(len(sent), 'message')}, so there is no number {number}. If "
            f"the text starts with that number, type {EDIT} {len(sent)} before it."
        )


async def retry(chat: Conversation, text: str | None) -> None:
    """Continue a failed or interrupted turn, or else run the last message again."""
    info, sent = await _user_messages(chat)
    session, last = chat.session, max(sent)
    if info.status is SessionStatus.FAILED:
        await chat.start(session.retry(text, expected_version=info.version))
    elif info.status is SessionStatus.INTERRUPTED:
        await chat.start(session.resume(text, expected_version=info.version))
    else:
        prompt = text or _prompt_of(sent[last])
        await chat.start(session.edit(last, prompt, expected_version=info.version))


def _prompt_of(message: Message) -> Prompt:
    return [
        Attachment(part.data or b"", part.media_type, part.name)
        if isinstance(part, AttachmentPart)
        else part.text
        for part in message.parts
    ]


async def _user_messages(chat: Conversation) -> tuple[SessionInfo, dict[int, Message]]:
    """The session's info, and the user's messages by index. Raises if there are none."""
    if chat.is_stored:
        info, messages = await chat.session.info(), await chat.session.messages()
        if sent := {n: m for n, m in enumerate(messages) if m.role == "user" and not m.hidden}:
            return info, sent
    raise InvalidInputError("There is no message of yours to go back to.")
