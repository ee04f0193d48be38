"""`helix chat`: a turn for each line of input, and a question for each call that waits."""

from contextlib import suppress

from helix_temporal import HelixError
from helix_temporal.core.errors import InvalidInputError
from helix_workers.cli.interactive import slash_commands as slash, stdin, undo_edit_retry
from helix_workers.cli.interactive.conversation import Conversation
from helix_workers.cli.options import (
    FROM_ENVIRONMENT,
    NEW_CONVERSATION,
    AppSpec,
    Connection,
    ConversationOptions,
)
from helix_workers.cli.output.terminal import Terminal, answers_only
from helix_workers.cli.signals import until_signalled


def chat(
    source: AppSpec,
    /,
    *,
    options: ConversationOptions = NEW_CONVERSATION,
    connection: Connection = FROM_ENVIRONMENT,
) -> None:
    """Send each line as a message or an answer, until the input ends or says `/exit`."""
    with answers_only() as terminal:
        until_signalled(_chat(Conversation(source, options, connection, terminal), terminal))


async def _chat(talk: Conversation, terminal: Terminal) -> None:
    async with talk.serving():
        await talk.catch_up()
        if stdin.is_typed():
            terminal.note(f"Talking to {talk.agent.name}. {slash.HELP} lists the commands.")
        with stdin.read_lines("> ") as lines, suppress(EOFError):
            await _take_each_line(talk, lines, terminal)
        if calls := await talk.pending():
            talk.say_how_to_answer(calls)
        else:
            talk.say_how_to_continue()


async def _take_each_line(talk: Conversation, lines: stdin.Lines, terminal: Terminal) -> None:
    while True:
        calls = await talk.follow_on()
        line = await (talk.question(calls[0]).ask(lines) if calls else lines.read()) or ""
        if line.strip() == slash.EXIT:
            return
        try:
            await _obey(talk, line, terminal)
        except HelixError as error:
            terminal.error(error.failure)


async def _obey(talk: Conversation, line: str, terminal: Terminal) -> None:
    word, rest = slash.split_command(line)
    match word, rest:
        case ("", _) | (slash.SAY, ""):
            pass
        case slash.SAY, _:
            await talk.say(rest)
        case slash.UNDO, "":
            await undo_edit_retry.undo(talk, terminal)
        case slash.EDIT, _:
            await undo_edit_retry.edit(talk, rest, terminal)
        case slash.RETRY, _:
            await undo_edit_retry.retry(talk, rest or None)
        case slash.HELP, _:
            terminal.note(slash.MANUAL)
        case _ if slash.looks_like_a_command(word):
            raise InvalidInputError(
                f"That is not a command. {slash.HELP} lists them, and {slash.SAY} TEXT sends any "
                "text as a message."
            )
        case _:
            await talk.say(line)
